package codec_test

import (
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/codec"
)

func TestAnExactNameTellsColumnsApart(t *testing.T) {
	type columns struct {
		Underscore int `everwarm:"name=a_b"`
		Comma      int `json:"other" everwarm:"name=a,b"`
		AB         int
	}
	got, err := decode[columns](pack(t, object{"a_b": 1, "a,b": 2, "ab": 3}))
	equal(t, err, nil)
	equal(t, got, columns{1, 2, 3})

	payload, err := mustCodec[columns]().Encode(got)
	equal(t, err, nil)
	text, err := codec.AppendJSON(nil, string(payload))
	equal(t, err, nil)
	equal(t, string(text), `{"a_b":1,"a,b":2,"AB":3}`)

	if _, err := decode[columns](pack(t, object{"a_b": 1, "A,B": 2, "ab": 3})); err == nil || !strings.Contains(err.Error(), "Comma: it is missing") {
		t.Errorf("another spelling gave %v", err)
	}
	if _, err := codec.New[struct {
		A int `everwarm:"name=B"`
		B int
	}](); err == nil {
		t.Error("two fields may have one name")
	}
}
