package sortkey_test

import (
	"bytes"
	"cmp"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/everwarm/everwarm/internal/board/sortkey"
	"github.com/everwarm/everwarm/internal/cachekey"
)

// checkOrder compares every pair of values, in both directions, and with other bytes after each.
func checkOrder[T any](t *testing.T, values []T, compare func(a, b T) int, encode func(T) []byte) {
	t.Helper()
	for _, a := range values {
		for _, b := range values {
			x, y, want := encode(a), encode(b), compare(a, b)
			for range 2 {
				if want == 0 && !bytes.Equal(x, y) {
					t.Fatalf("%v and %v are equal, and give %x and %x", a, b, x, y)
				}
				if want < 0 && bytes.Compare(append(slices.Clone(x), 0xff), append(slices.Clone(y), 0)) >= 0 {
					t.Fatalf("%v and %v give %x and %x", a, b, x, y)
				}
				sortkey.Reverse(x)
				sortkey.Reverse(y)
				want = -want
			}
		}
	}
}

func checkBeforeNull(t *testing.T, encoded []byte) []byte {
	if encoded[0] == sortkey.Null || ^encoded[0] == sortkey.Null {
		t.Fatalf("%x starts as NULL does", encoded)
	}
	return encoded
}

func integers() []int64 {
	random, all := rand.New(rand.NewPCG(1, 2)), []int64{math.MinInt64, math.MaxInt64}
	for shift := range 63 {
		all = append(all, 1<<shift, 1<<shift-1, -1<<shift, -1<<shift-1, int64(random.Uint64())>>shift)
	}
	return all
}

func TestIntegers(t *testing.T) {
	checkOrder(t, integers(), cmp.Compare, func(n int64) []byte { return checkBeforeNull(t, sortkey.AppendInt(nil, n)) })
}

func TestFloats(t *testing.T) {
	values := []float64{math.NaN(), -math.NaN(), math.Inf(1), math.Inf(-1), math.Copysign(0, -1), math.SmallestNonzeroFloat64, math.MaxFloat64}
	for _, n := range integers() {
		values = append(values, math.Float64frombits(uint64(n)))
	}
	asPostgres := func(a, b float64) int { return cmp.Compare(-b, -a) } // cmp puts NaN first.
	checkOrder(t, values, asPostgres, func(f float64) []byte { return checkBeforeNull(t, sortkey.AppendFloat(nil, f)) })
}

func TestDecimals(t *testing.T) {
	type decimal struct {
		sign     sortkey.Sign
		exponent int64
		digits   []uint16
		value    *big.Rat
	}
	values := []decimal{{sign: sortkey.MinusInfinity}, {sign: sortkey.Zero}, {sign: sortkey.PlusInfinity}, {sign: sortkey.NaN}}
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		d := decimal{sign: []sortkey.Sign{sortkey.Minus, sortkey.Plus}[random.IntN(2)], exponent: []int64{-300, -1, 0, 1, 300}[random.IntN(5)]}
		text := map[sortkey.Sign]string{sortkey.Minus: "-"}[d.sign]
		for i, n := 0, 1+random.IntN(3); i < n; i++ {
			digit := []uint16{0, 1, 255, 256, 9999}[random.IntN(5)]
			if i == 0 || i == n-1 {
				digit = max(digit, 1)
			}
			d.digits, text = append(d.digits, digit), text+strconv.Itoa(10000 + int(digit))[1:]
		}
		d.value, _ = new(big.Rat).SetString(text + "e" + strconv.Itoa(4*(int(d.exponent)+1-len(d.digits))))
		values = append(values, d)
	}
	compare := func(a, b decimal) int {
		if a.sign != b.sign || a.value == nil {
			return cmp.Compare(a.sign, b.sign)
		}
		return a.value.Cmp(b.value)
	}
	checkOrder(t, values, compare, func(d decimal) []byte {
		return checkBeforeNull(t, sortkey.AppendDecimal(nil, d.sign, d.exponent, d.digits))
	})
}

func TestMembers(t *testing.T) {
	encode := func(partType cachekey.PartType, text string) []byte {
		member, err := sortkey.Member(partType, text)
		if err != nil || member == "" || sortkey.MemberText(partType, member) != text {
			t.Fatalf("%s %q gives %q, %v", partType, text, member, err)
		}
		return []byte(member)
	}
	checkOrder(t, integers(), cmp.Compare, func(n int64) []byte { return encode(cachekey.Int, strconv.FormatInt(n, 10)) })
	checkOrder(t, []string{"", "a", "a\x01", "ab", "a/b", "B", "é", "%2F"}, strings.Compare, func(s string) []byte { return encode(cachekey.Text, s) })
	checkOrder(t, []string{uuid.Nil.String(), uuid.Max.String(), uuid.NameSpaceDNS.String()}, strings.Compare,
		func(s string) []byte { return encode(cachekey.UUID, s) })
}
