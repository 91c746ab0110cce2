package codec_test

import (
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"
	"golang.org/x/text/language"

	"github.com/everwarm/everwarm/internal/codec"
)

// rounded writes two decimals.
type rounded float64

func (r rounded) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%.2f", float64(r)), nil }

func (r *rounded) UnmarshalText(text []byte) error {
	_, err := fmt.Sscan(string(text), (*float64)(r))
	return err
}

// inJSON is stored through its SQL methods, as the Go type of a jsonb column is.
type inJSON[T any] struct{ V T }

func (j inJSON[T]) Value() (driver.Value, error) { return json.Marshal(&j.V) }

func (j *inJSON[T]) Scan(src any) error { return json.Unmarshal(src.([]byte), &j.V) }

func TestAMarshalerThatLosesPartOfItsValueFailsTheLoad(t *testing.T) {
	third := new(big.Float).SetPrec(200).Quo(big.NewFloat(1), big.NewFloat(3))
	fails(t, encodeError(struct{ Rate *big.Float }{third}), codec.ErrSchema, "field Rate: the marshalling methods of big.Float do not give")
	type secretive struct {
		Name  string
		Token string `json:"-"`
	}
	for _, err := range []error{
		encodeError(new(big.Float).SetPrec(200).SetInt64(1)),
		encodeError(big.NewFloat(0.1)),
		encodeError([]rounded{1.25, 1.255}),
		encodeError(map[rounded]int{1.255: 1}),
		encodeError(inJSON[secretive]{secretive{"a", "t"}}),
		encodeError(inJSON[object]{object{"id": int64(1<<53 + 1)}}),
		encodeError(inJSON[object]{object{"at": noon()}}),
		encodeError(inJSON[string]{"caf\xe9"}),
	} {
		fails(t, err, codec.ErrSchema, "do not give this value back")
	}
}

func TestAMarshalerMayHoldItsValueInAnotherWay(t *testing.T) {
	type memoized struct {
		N    int
		text string `msgpack:"-"`
	}
	type amounts struct {
		Decimal decimal.Decimal
		Numeric pgtype.Numeric
		Int     *big.Int
		At      time.Time
		None    []int `json:",omitempty"`
	}
	several := amounts{decimal.New(150, -2), pgtype.Numeric{Int: big.NewInt(100), Valid: true}, big.NewInt(0), time.Now(), []int{}}
	for i, err := range []error{
		encodeError(several), encodeError(inJSON[amounts]{several}),
		encodeError(big.NewFloat(1.5)), encodeError(new(big.Float)), encodeError(must(decode[*big.Float](encode("0.1")))),
		encodeError([]rounded{1.25, rounded(math.NaN())}),
		encodeError(net.IP{10, 0, 0, 1}), encodeError(netip.MustParseAddr("fe80::1%eth0")), encodeError(uuid.Max),
		encodeError(must(url.Parse("https://u:p@example.com/a%2Fb?q=1#f"))), encodeError(regexp.MustCompile(`^(a|b)+$`)),
		encodeError(language.MustParse("de-CH-1996")),
		encodeError(inJSON[memoized]{memoized{1, "one"}}),
		encodeError(inJSON[object]{object{"n": 7, "f": float32(0.1), "list": []any{uint8(1), nil}}}),
	} {
		if err != nil {
			t.Errorf("value %d: %v", i, err)
		}
	}
}

func BenchmarkEncodeByMethods(b *testing.B) {
	c := mustCodec[[]cents]()
	rows := make([]cents, 100)
	for b.Loop() {
		must(c.Encode(rows))
	}
}
