// Package boardhook lets a test stand between a ranking and its query.
package boardhook

import (
	"context"

	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Wrap returns a ranking that uses wrap's result in place of each query that it prepares. def must come from postgres.Define.
func Wrap[K comparable, V any](def dataset.Def[K, V], wrap func(spec.BoardQuery) spec.BoardQuery) dataset.Def[K, V] {
	addLoader := seal.Open(&def).(func(*dataset.Def[K, V]) error)
	seal.Put[any](&def, func(def *dataset.Def[K, V]) error {
		if err := addLoader(def); err != nil {
			return err
		}
		bind := seal.Open(def).(spec.Binder)
		seal.Put[any](def, spec.Binder(func(d *spec.Dataset) {
			bind(d)
			source := d.BoardSource
			d.BoardSource = func(ranking *spec.Ranking) func(context.Context) (spec.BoardQuery, error) {
				prepare := source(ranking)
				return func(ctx context.Context) (spec.BoardQuery, error) {
					query, err := prepare(ctx)
					return wrap(query), err
				}
			}
		}))
		return nil
	})
	return def
}
