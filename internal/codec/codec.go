package codec

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"unsafe"
)

// Raw is one msgpack value, kept undecoded. It reads any payload or field.
type Raw string

// Codec converts between values of type V and payloads. It is safe for
// concurrent use.
//
// Struct fields match by name (see FieldName and Fold). A type that has
// msgpack, text, SQL or binary marshalling methods is converted by them.
type Codec[V any] struct {
	plan     *plan
	encoders sync.Pool // of *encoder
	// Taking the address of a V moves it to the heap, so scratch holds some for reuse.
	// reuse is false if a type's own methods might keep that address.
	scratch sync.Pool
	reuse   bool
}

// New plans the conversion of V. If V holds a type that a payload cannot,
// the error names the field.
func New[V any]() (*Codec[V], error) {
	t := reflect.TypeFor[V]()
	pl := newPlanner()
	p, err := pl.plan(t)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be cached: %w", t, err)
	}
	c := &Codec[V]{plan: p, reuse: !pl.opaque}
	c.encoders.New = func() any { return newEncoder() }
	c.scratch.New = func() any { return new(V) }
	return c, nil
}

// Encode returns the payload of v. Equal values give equal bytes. It fails with
// ErrLimit past MaxValue or MaxDepth, and with ErrSchema, which names the field,
// if Decode would not return the same value.
func (c *Codec[V]) Encode(v V) ([]byte, error) {
	const keptBuffer = 1 << 20
	e := c.encoders.Get().(*encoder)
	e.buf.Reset()
	at := c.getScratch()
	*at = v
	err := e.value(c.plan, unsafe.Pointer(at), 0)
	c.putScratch(at)
	if err == nil {
		err = e.checkSize(0)
	}
	if err != nil {
		return nil, classify(err)
	}
	payload := bytes.Clone(e.buf.Bytes())
	if e.buf.Cap() <= keptBuffer {
		c.encoders.Put(e)
	}
	return payload, nil
}

// Decode returns the value in a payload. It fails with ErrSchema, which names
// the field, or with ErrDamaged or ErrLimit. The value's strings share the
// payload's memory; nothing else in it does.
func (c *Codec[V]) Decode(payload string) (V, error) {
	at := c.getScratch()
	err := decodeInto(c.plan, unsafe.Pointer(at), payload, nil)
	v := c.putScratch(at)
	if err != nil {
		var zero V
		return zero, err
	}
	return v, nil
}

// decodeInto fills a zero value from a whole payload. scan is as for Rows.Add.
func decodeInto(p *plan, at unsafe.Pointer, payload string, scan func(column int, target any) error) error {
	d := newDecoder(payload)
	d.scan = scan
	err := d.row(p, at, 0)
	if err == nil && d.pos == len(payload) {
		return nil
	}
	// A corrupt payload can first show as a type mismatch. Report the corruption.
	if damage := validate(payload, 0); damage != nil {
		err = damage
	}
	return classify(err)
}

// Flat reports whether assignment alone makes a private copy of a decoded value.
func (c *Codec[V]) Flat() bool { return c.plan.flat }

// Clone returns a copy of a value from Decode. No change to one reaches the other.
func (c *Codec[V]) Clone(v *V) V {
	if c.plan.flat {
		return *v
	}
	at := c.getScratch()
	*at = *v
	c.plan.deepCopy(unsafe.Pointer(at))
	return c.putScratch(at)
}

// Size estimates the bytes of heap that a value from Decode keeps alive: itself,
// what it points to and, if it has strings, its payload of the given length.
func (c *Codec[V]) Size(v *V, payload int) int {
	s := sizer{bytes: allocation(int(c.plan.size))}
	s.add(c.plan, unsafe.Pointer(v))
	if s.sharesPayload {
		s.bytes += allocation(payload)
	}
	return s.bytes
}

func (c *Codec[V]) getScratch() *V { return c.scratch.Get().(*V) }

func (c *Codec[V]) putScratch(at *V) V {
	v := *at
	if c.reuse {
		var zero V
		*at = zero
		c.scratch.Put(at)
	}
	return v
}

// pathError is an error at a place inside a value, such as Lines[2].Price.
type pathError struct {
	path string
	err  error
}

func (e *pathError) Error() string {
	if e.path[0] == '.' {
		return fmt.Sprintf("field %s: %v", e.path[1:], e.err)
	}
	return fmt.Sprintf("field %s: %v", e.path, e.err)
}

func (e *pathError) Unwrap() error { return e.err }

// errorAt prepends a step to the path of err. ErrLimit is about the whole value, so it gets no path.
func errorAt(step string, err error) error {
	if errors.Is(err, ErrLimit) {
		return err
	}
	if inner, ok := errors.AsType[*pathError](err); ok {
		return &pathError{step + inner.path, inner.err}
	}
	return &pathError{step, err}
}

func errorAtIndex(index any, err error) error {
	return errorAt(fmt.Sprintf("[%.40s]", fmt.Sprint(index)), err)
}

// classify makes ErrSchema of an error that is neither damage nor a limit.
func classify(err error) error {
	if errors.Is(err, ErrLimit) || errors.Is(err, ErrDamaged) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrSchema, err)
}
