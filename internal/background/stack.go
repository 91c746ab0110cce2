package background

// GrowStack gives a new goroutine the stack that a call to Redis or Postgres
// needs. Growing it now takes one small copy. Left to itself it would grow
// three times, deep inside the client, which costs more than the call's own work.
//
//go:noinline
func GrowStack() {
	var frame [10 << 10]byte
	keep(frame[:])
}

//go:noinline
func keep([]byte) {}
