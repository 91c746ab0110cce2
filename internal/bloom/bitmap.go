package bloom

// Bitmap is a filter being built in memory. It is not safe for concurrent use.
type Bitmap struct {
	shape Shape
	bytes []byte
}

// NewBitmap returns an empty bitmap of a shape that Size gave.
func NewBitmap(shape Shape) *Bitmap {
	return &Bitmap{shape: shape, bytes: make([]byte, Shards*shape.Blocks*BlockSize)}
}

// Add records an id.
func (f *Bitmap) Add(id string) {
	h := Sum(id)
	block := f.Shard(h.Shard())[int(h.Block()%uint32(f.shape.Blocks))*BlockSize:]
	bits := h.Bits()
	for _, bit := range bits[:f.shape.Probes] {
		block[bit/8] |= mask(bit)
	}
}

// Shard returns the blocks of shard i. They are the filter's own memory, not a copy.
func (f *Bitmap) Shard(i int) []byte {
	size := f.shape.Blocks * BlockSize
	return f.bytes[i*size : (i+1)*size : (i+1)*size]
}
