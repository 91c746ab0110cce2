package cachekey_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/spec/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
)

const someUUID = "0191e0a8-7b7c-7def-8123-456789abcdef"

func shape(types ...cachekey.PartType) cachekey.Shape {
	var key cachekey.Shape
	for i, t := range types {
		key = append(key, cachekey.Part{Name: string(rune('a' + i)), Type: t})
	}
	return key
}

func TestIDsAreCanonicalAndEscaped(t *testing.T) {
	for part, ids := range map[cachekey.PartType]map[string]string{
		cachekey.Text: {"1": "1", "1:2": "1%3A2", "{a}": "%7Ba%7D", "a/b": "a%2Fb", "a%2Fb": "a%252Fb", "": "", "é +": "é +"},
		cachekey.Int:  {"7": "7", "007": "7", "+8": "8", "-0": "0", "-012": "-12"},
		cachekey.UUID: {strings.ToUpper(someUUID): someUUID, "{" + someUUID + "}": someUUID},
	} {
		for text, want := range ids {
			if got, err := shape(part).Parse(text); err != nil || got != want {
				t.Errorf("%s %q: got %q, %v; want %q", part, text, got, err, want)
			}
		}
	}
}

func TestBadKeys(t *testing.T) {
	half := strings.Repeat("x", cachekey.MaxBytes/2)
	pair := shape(cachekey.Text, cachekey.Text)
	if _, err := pair.ID(half, half); err != nil {
		t.Errorf("a key at the limit: %v", err)
	}
	for _, c := range []struct {
		key   cachekey.Shape
		texts []string
	}{
		{shape(), []string{"1"}},
		{shape(cachekey.Int), []string{"", "1.0", " 1", "0x1", "1:2", "9223372036854775808"}},
		{shape(cachekey.UUID), []string{"", someUUID[1:], "x" + someUUID + "y"}},
		{shape(cachekey.Text), []string{"a\x00", "\xff", half + half + "x"}},
		{pair, []string{"", "a", "a/b/c", "a/100%", "a/%00", half + "/x" + half}},
	} {
		for _, text := range c.texts {
			if id, err := c.key.Parse(text); !errors.Is(err, dataset.ErrBadKey) {
				t.Errorf("(%s) %.20q: got %q, %v", c.key, text, id, err)
			}
		}
	}
}

// checkID checks what the layout of Redis keys needs from an id, and that it leads back to itself.
func checkID(t *testing.T, key cachekey.Shape, id string) {
	t.Helper()
	if strings.ContainsAny(id, ":{}") || strings.Count(id, "/") != max(0, len(key)-1) {
		t.Fatalf("%q can name a copy, a slot or another key", id)
	}
	if again, err := key.Parse(key.Format(id)); err != nil || again != id {
		t.Fatalf("%q became %q, %v", id, again, err)
	}
}

func TestEveryIDLeadsBackToItsParts(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	pieces := []string{"1", "a", ":", "/", "{", "}", "%", "2F", "%2F", "+", " ", "é"}
	for range 2000 {
		parts := make([]string, r.IntN(4))
		for i := range parts {
			for range r.IntN(4) {
				parts[i] += pieces[r.IntN(len(pieces))]
			}
		}
		key := shape(slices.Repeat([]cachekey.PartType{cachekey.Text}, len(parts))...)
		id, err := key.ID(parts...)
		if err != nil {
			t.Fatal(err)
		}
		checkID(t, key, id)
		if got, err := key.Parts(id); err != nil || !slices.Equal(got, parts) {
			t.Fatalf("%q became %q, %v", parts, got, err)
		}
	}
}

func FuzzKeyParse(f *testing.F) {
	for _, seed := range []string{"", "007", "{a}:1", "a%2Fb/-1/" + someUUID} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, key := range []cachekey.Shape{
			shape(), shape(cachekey.Int), shape(cachekey.Text), shape(cachekey.UUID), shape(cachekey.Text, cachekey.Int, cachekey.UUID),
		} {
			if id, err := key.Parse(text); err == nil {
				checkID(t, key, id)
			} else if !errors.Is(err, dataset.ErrBadKey) {
				t.Fatal(err)
			}
		}
	})
}

func TestKeyMatches(t *testing.T) {
	key := cachekey.Shape{{Name: "game_id", Type: cachekey.Int}, {Name: "lang", Type: cachekey.Text}}
	if !key.Matches(cachekey.Shape{{Name: "GameID", Type: cachekey.Int}, {Type: cachekey.Text}}) {
		t.Error("names should fold, and an unnamed part should match")
	}
	for _, other := range []cachekey.Shape{
		key[:1], {key[1], key[0]}, {key[0], {Name: "region", Type: cachekey.Text}}, {key[0], {Name: "lang", Type: cachekey.Int}},
	} {
		if key.Matches(other) {
			t.Errorf("(%s) matches (%s)", key, other)
		}
	}
}

func keyCodec[K comparable](t *testing.T) cachekey.Codec[K] {
	t.Helper()
	c, err := cachekey.NewCodec[K]()
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func hasID[K comparable](t *testing.T, key K, want string) {
	t.Helper()
	c := keyCodec[K](t)
	if id, err := c.ID(key); err != nil || id != want {
		t.Errorf("%v: got %q, %v; want %q", key, id, err, want)
	}
	if got, err := c.Parse(want); err != nil || got != key {
		t.Errorf("%q: got %v, %v", want, got, err)
	}
}

func TestKeyCodec(t *testing.T) {
	type feed struct {
		Region string `json:"area"`
		Page   uint8
		User   uuid.UUID
	}
	user := uuid.MustParse(someUUID)
	hasID(t, int64(math.MinInt64), "-9223372036854775808")
	hasID(t, "a/b", "a%2Fb")
	hasID(t, [16]byte(user), someUUID)
	hasID(t, struct{}{}, "")
	hasID(t, feed{"eu/de", 2, user}, "eu%2Fde/2/"+someUUID)
	if got := keyCodec[feed](t).Shape.String(); got != "area text, Page int, User uuid" {
		t.Errorf("the shape is %q", got)
	}

	_, tooLarge := keyCodec[uint64](t).ID(math.MaxUint64)
	_, overflow := keyCodec[int8](t).Parse("128")
	_, negative := keyCodec[uint](t).Parse("-1")
	for _, err := range []error{tooLarge, overflow, negative} {
		if !errors.Is(err, dataset.ErrBadKey) {
			t.Errorf("got %v, want ErrBadKey", err)
		}
	}
}

func keyTypeError[K comparable]() error {
	_, err := cachekey.NewCodec[K]()
	return err
}

func TestKeyCodecRefuses(t *testing.T) {
	type hidden struct{ _ int }
	type twice struct {
		ID    int
		Other int `json:"id"`
	}
	for _, err := range []error{
		keyTypeError[float64](), keyTypeError[*int](), keyTypeError[any](), keyTypeError[[8]byte](),
		keyTypeError[struct{ On bool }](), keyTypeError[hidden](), keyTypeError[twice](),
	} {
		if refused, ok := errors.AsType[*setting.Error](err); !ok || refused.Setting != "Key" {
			t.Errorf("got %v, want a refusal of Key", err)
		}
	}
}

func TestADateIsOnePartWithOneSpelling(t *testing.T) {
	type daily struct {
		Game int
		Day  dataset.Date
	}
	codec, err := cachekey.NewCodec[daily]()
	key := daily{2, dataset.Date{Year: 2027, Month: time.January, Day: 31}}
	id, idErr := codec.ID(key)
	parsed, parseErr := codec.Parse(id)
	if err := errors.Join(err, idErr, parseErr); err != nil || id != "2/2027-01-31" || parsed != key || codec.Shape[1].Type != cachekey.Date {
		t.Errorf("got %q, %v and (%s): %v", id, parsed, codec.Shape, err)
	}
	for _, text := range []string{"2027-1-31", "2027-02-30", "0000-01-01", "2027-01-31 00:00", "today", ""} {
		if id, err := codec.Shape.ID("2", text); !errors.Is(err, cachekey.ErrBadKey) {
			t.Errorf("%q gave %q, %v", text, id, err)
		}
	}
	if _, err := codec.ID(daily{}); !errors.Is(err, cachekey.ErrBadKey) {
		t.Errorf("the zero day gave %v", err)
	}
}
