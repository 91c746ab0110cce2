package lab

import (
	"context"
	"errors"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/pkg/reader"
)

// outage freezes Redis while a crowd reads the everyday pages.
func (l *Lab) outage(ctx context.Context) (_ Result, err error) {
	if err := l.warmEverydayPages(ctx); err != nil {
		return Result{}, err
	}
	for _, node := range l.Redis.Nodes() {
		defer func() { err = errors.Join(err, node.Thaw()) }()
		if err := node.Freeze(); err != nil {
			return Result{}, err
		}
	}
	reads, err := l.runCrowd(ctx, 200, l.everydayRead)
	loaded := pair[int64]{reads[everwarm].loaded, reads[cacheAside].loaded}
	return Result{
		Comparisons: []Comparison{compare("reads that reached Postgres", loaded, reads)},
		Summary: sprintf("Of %d reads on each side, everwarm answered %d from its local cache. %s",
			reads[everwarm].total, reads[everwarm].bySource[reader.FromLocal], compareLatency(reads)),
	}, err
}

// warmEverydayPages reads each page until the local cache has it, since the everyday traffic
// may be light or off. Cache-aside would gain nothing from that: all that it keeps is in Redis.
func (l *Lab) warmEverydayPages(ctx context.Context) error {
	pages := l.everydayPages()
	for {
		var cold []read
		for _, page := range pages {
			if result := page[everwarm](ctx); result.err != nil || result.source != reader.FromLocal {
				cold = append(cold, page)
			}
		}
		pages = cold
		if len(pages) == 0 || !background.Sleep(ctx, pollPeriod) {
			return ctx.Err()
		}
	}
}
