package pgsql

import (
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/pkg/dataset"
)

// payloadLoader returns a loader of msgpack payloads, for a dataset that has no Go
// type. Under LoadBatch, once its payloads pass its codec.BatchLimits, it fails the remaining ids with
// codec.ErrBatchFull. It always finishes one id.
func (s SQL) payloadLoader(db *pgxpool.Pool) *loader[[]byte] {
	return &loader[[]byte]{
		sql: s, db: db,
		addRow: func(payload *[]byte, r row) (int, error) {
			*payload = append(*payload, r.encoded...)
			return len(r.encoded), nil
		},
		finish: func(payload []byte, rows int) []byte {
			if s.Rows == dataset.Many {
				return list(rows, payload)
			}
			return payload
		},
	}
}
