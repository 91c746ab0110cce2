package codec

import "reflect"

// RoundTrip encodes and decodes a value whose type is made at run time.
func RoundTrip(v reflect.Value) (reflect.Value, error) {
	p, err := newPlanner().plan(v.Type())
	if err != nil {
		return reflect.Value{}, err
	}
	e, original, back := newEncoder(), p.alloc(), p.alloc()
	p.reflect(original).Set(v)
	if err := e.value(p, original, 0); err != nil {
		return reflect.Value{}, classify(err)
	}
	d := newDecoder(e.buf.String())
	err = d.row(p, back, 0)
	p.deepCopy(back)
	return p.reflect(back), err
}
