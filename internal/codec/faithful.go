package codec

import (
	"database/sql/driver"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"
)

// isKnownFaithful reports whether a type's methods are known to give every value back, so that none need be read back.
func isKnownFaithful(t reflect.Type) bool {
	switch t {
	case reflect.TypeFor[big.Int](), reflect.TypeFor[big.Rat]():
		return true
	}
	return isPgtype(t) || slices.Contains([]string{"net/netip", "github.com/google/uuid", "github.com/shopspring/decimal"}, t.PkgPath())
}

// isPgtype leaves out pgx's generic types, which may hold any other.
func isPgtype(t reflect.Type) bool {
	return t.PkgPath() == "github.com/jackc/pgx/v5/pgtype" && !strings.Contains(t.Name(), "[")
}

// checkWritten reads back what a type's methods have written for the value at an address, and fails unless it is that value.
func (p *plan) checkWritten(at unsafe.Pointer, written string) error {
	d, back := newDecoder(written), p.alloc()
	d.copying = true
	if err := d.marshaler(p, back, 0); err != nil {
		return fmt.Errorf("%s cannot read what it writes: %w", p.typ, err)
	}
	return p.checkSame(at, back)
}

func (p *plan) checkSame(at, back unsafe.Pointer) error {
	var c comparer
	sameBits := unsafe.String((*byte)(at), p.size) == unsafe.String((*byte)(back), p.size)
	if sameBits || p.methods.faithful || c.same(p.reflect(at), p.reflect(back)) {
		return nil
	}
	return fmt.Errorf(`the marshalling methods of %s do not give this value back; store it as a string or another type that keeps it, `+
		`or say what does not matter with an Equal method or the tag msgpack:"-"`, p.typ)
}

// comparer is more lenient than reflect.DeepEqual, since a type may hold one value in several ways.
type comparer struct {
	entered map[[2]unsafe.Pointer]bool // pairs of pointers, so that a cycle ends
}

// same reports whether b holds the value of a. They have one type, and are addressable.
func (c *comparer) same(a, b reflect.Value) bool {
	switch t := a.Type(); {
	case isTime(t):
		return (*time.Time)(a.Addr().UnsafePointer()).Equal(*(*time.Time)(b.Addr().UnsafePointer()))
	case t == reflect.TypeFor[big.Float]():
		x, y := a.Addr().Interface().(*big.Float), b.Addr().Interface().(*big.Float)
		return x.Cmp(y) == 0 && x.Prec() <= y.Prec()
	}
	return c.sameParts(a, b) || equalByMethod(a, b)
}

func (c *comparer) sameParts(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.Struct:
		return c.sameFields(a, b)
	case reflect.Slice, reflect.Array:
		equal := a.Len() == b.Len()
		if equal && a.Type().Elem() == reflect.TypeFor[byte]() {
			return slices.Equal(a.Bytes(), b.Bytes())
		}
		for i := 0; equal && i < a.Len(); i++ {
			equal = c.same(a.Index(i), b.Index(i))
		}
		return equal
	case reflect.Map:
		for key, item := range a.Seq2() {
			if other := b.MapIndex(key); !other.IsValid() || !c.same(addressable(item), addressable(other)) {
				return false
			}
		}
		return a.Len() == b.Len()
	case reflect.Pointer:
		return a.Equal(b) || !a.IsNil() && !b.IsNil() && c.samePointees(a, b)
	case reflect.Interface:
		return a.IsNil() && b.IsNil() || !a.IsNil() && !b.IsNil() && c.sameHeld(a.Elem(), b.Elem())
	case reflect.Float32, reflect.Float64:
		return a.Equal(b) || math.IsNaN(a.Float()) && math.IsNaN(b.Float())
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return a.IsNil() == b.IsNil()
	}
	return a.Equal(b)
}

func (c *comparer) sameFields(a, b reflect.Value) bool {
	t := a.Type()
	for i := range t.NumField() {
		x, y := exposed(a.Field(i)), exposed(b.Field(i))
		if x.Type().PkgPath() == "sync" || c.same(x, y) {
			continue
		}
		if f := t.Field(i); f.Tag.Get("msgpack") != "-" && !isProtobufState(t, f) {
			return false
		}
	}
	return true
}

func (c *comparer) samePointees(a, b reflect.Value) bool {
	pair := [2]unsafe.Pointer{a.UnsafePointer(), b.UnsafePointer()}
	if c.entered[pair] {
		return true
	}
	if c.entered == nil {
		c.entered = map[[2]unsafe.Pointer]bool{}
	}
	c.entered[pair] = true
	c.entered[pair] = c.same(a.Elem(), b.Elem())
	return c.entered[pair]
}

// sameHeld compares what two interfaces hold. There a number may come back as another type.
func (c *comparer) sameHeld(a, b reflect.Value) bool {
	if a.Type() == b.Type() {
		return c.same(addressable(a), addressable(b))
	}
	x, y := exactNumber(a), exactNumber(b)
	return x != nil && y != nil && x.Cmp(y) == 0
}

// exactNumber returns nil unless v is a finite number.
func exactNumber(v reflect.Value) *big.Rat {
	if !v.CanInt() && !v.CanUint() && !v.CanFloat() && v.Type().String() != "json.Number" {
		return nil
	}
	n, _ := new(big.Rat).SetString(fmt.Sprint(v.Interface()))
	return n
}

// equalByMethod reports whether the type itself says that a and b are equal, as a decimal does of 1.5 and 1.50.
func equalByMethod(a, b reflect.Value) bool {
	if valuer, ok := a.Addr().Interface().(driver.Valuer); ok && isPgtype(a.Type()) {
		x, _ := valuer.Value()
		y, _ := b.Addr().Interface().(driver.Valuer).Value()
		return reflect.DeepEqual(x, y)
	}
	// The names are constants, so that the linker can still drop other unused methods.
	self := a.Addr()
	for _, method := range []reflect.Value{self.MethodByName("Equal"), self.MethodByName("Equals"), self.MethodByName("Cmp"), self.MethodByName("Compare")} {
		if !method.IsValid() || method.Type().NumIn() != 1 || method.Type().NumOut() != 1 {
			continue
		}
		for _, other := range []reflect.Value{b, b.Addr()} {
			if method.Type().In(0) == other.Type() {
				result := method.Call([]reflect.Value{other})[0]
				return result.Kind() == reflect.Bool && result.Bool() || result.CanInt() && result.Int() == 0
			}
		}
	}
	return false
}

// exposed lifts reflection's ban on using an unexported field.
func exposed(field reflect.Value) reflect.Value {
	if field.CanInterface() {
		return field
	}
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

func addressable(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}
