package fleet

import "context"

// IndexKeys returns the Redis keys of the dataset's state and of its index of
// keys, which share a slot. Package keyindex says how they go together.
func (d *Dataset) IndexKeys() (state, index string) {
	return d.stateKey, d.member.conn.DatasetKey(d.Name, "index")
}

// StartIndex makes every load from now on add its keys to the index. If there
// was no complete index, it also marks the dataset stale.
func (d *Dataset) StartIndex(ctx context.Context) error {
	state, index := d.IndexKeys()
	script := d.member.conn.Script(luaFiles, "announce", "generation", "start_index")
	if err := d.member.conn.Run(ctx, script.Once([]string{state, index}, randomGeneration())); err != nil {
		return err
	}
	_, err := d.Poll(ctx)
	return err
}

// StopIndex tells loads that there is no index.
func (d *Dataset) StopIndex(ctx context.Context) error { return d.set(ctx, "index", "") }

// SetIndexSize records how many members the index has after a complete pruning.
func (d *Dataset) SetIndexSize(ctx context.Context, size int64) error {
	return d.set(ctx, "index_size", size)
}
