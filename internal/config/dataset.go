package config

import (
	"context"
	"errors"
	"iter"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Dataset is a dataset that SQL loads.
type Dataset struct {
	// Settings is zero where the file leaves the default. It has no Load or
	// Keys: once those are bound to the SQL, its Dataset method succeeds.
	Settings dataset.Dataset
	// Query loads one key, and Keys, if not empty, lists every key.
	Query, Keys string
	// Line is where the dataset's name stands in the file.
	Line int
}

func (v value) datasets() ([]Dataset, error) {
	entries, err := v.entries()
	if err != nil {
		return nil, err
	}
	datasets := make([]Dataset, len(entries))
	for i, entry := range entries {
		if err := datasets[i].read(entry); err != nil {
			return nil, err
		}
	}
	return datasets, nil
}

func (d *Dataset) read(v value) error {
	s := &d.Settings
	s.Name, d.Line = v.name, v.line
	var pinned []value // parsed last, since the key may stand below them
	err := v.settings(fields{
		"key":            into(&s.Key, value.key),
		"rows":           into(&s.Rows, value.rows),
		"query":          into(&d.Query, value.trimmed),
		"keys":           into(&d.Keys, value.trimmed),
		"ttl":            into(&s.TTL, value.duration),
		"max_stale":      into(&s.MaxStale, value.duration),
		"retain":         into(&s.Retain, value.duration),
		"null_ttl":       into(&s.NullTTL, value.duration),
		"timeout":        into(&s.Timeout, value.duration),
		"min_interval":   into(&s.MinInterval, value.duration),
		"batch":          into(&s.Batch, value.count),
		"max_concurrent": into(&s.MaxConcurrent, value.count),
		"schedule":       into(&s.Schedule, value.trimmed),
		"watch":          into(&s.Watch, listOf(value.watch)),
		"bloom":          into(&s.Bloom, value.bloom),
		"hot": func(v value) error {
			return v.settings(fields{
				"ids":    func(v value) error { pinned = v.items(); return nil },
				"copies": into(&s.Hot.Copies, value.count),
			})
		},
	})
	switch {
	case err != nil:
		return err
	case d.Query == "":
		return v.errorf("needs a query, the SQL that loads one key")
	case d.Keys != "" && len(s.Key) == 0:
		return v.find("keys").errorf("has no effect without key, as in key: {id: int}")
	}
	for _, item := range pinned {
		id, err := item.id(s.Key)
		if err != nil {
			return err
		}
		s.Hot.IDs = append(s.Hot.IDs, id)
	}
	return d.check(v)
}

// check applies the rules that every dataset obeys, to a copy that counts as bound.
func (d *Dataset) check(v value) error {
	bound := d.Settings
	bound.Load = func(context.Context, []string) (map[string][]byte, error) { return nil, nil }
	if d.Keys != "" {
		bound.Keys = func(context.Context) iter.Seq2[string, error] { return nil }
	}
	_, err := bound.Dataset()
	refused, ok := errors.AsType[*setting.Error](err)
	if !ok {
		return err
	}
	// A setting's Go and YAML names differ only in case and underscores.
	for path, setting := range v.doc.seen {
		if name, ok := strings.CutPrefix(path, v.path+"."); ok && codec.Fold(name) == codec.Fold(refused.Setting) {
			return setting.errorf("%s", refused.Problem)
		}
	}
	return v.errorf("%s: %s", strings.ToLower(refused.Setting), refused.Problem)
}

func (v value) trimmed() (string, error) {
	text, err := v.text()
	if text = strings.TrimSpace(text); err == nil && text == "" {
		err = v.errorf("is empty")
	}
	return text, err
}

func (v value) key() (cachekey.Shape, error) {
	if v.node.Kind != yaml.MappingNode {
		return nil, v.errorf("give each part's name and type, as in {id: int} or {region: text, lang: text}")
	}
	entries, err := v.entries()
	if err != nil {
		return nil, err
	}
	var key cachekey.Shape
	for _, entry := range entries {
		partType, err := entry.text()
		if err != nil {
			return nil, err
		}
		key = append(key, cachekey.Part{Name: entry.name, Type: cachekey.PartType(partType)})
	}
	return key, nil
}

func (v value) rows() (dataset.Rows, error) {
	text, err := v.text()
	switch {
	case err != nil || text == "one":
		return dataset.One, err
	case text == "many":
		return dataset.Many, nil
	default:
		return 0, v.errorf("%.60q is not one or many", text)
	}
}

func (v value) watch() (dataset.Watch, error) {
	var w dataset.Watch
	if v.node.Kind != yaml.MappingNode {
		return w, v.errorf("write each entry as {table: skus, key: [id]}")
	}
	err := v.settings(fields{"table": into(&w.Table, value.trimmed), "key": into(&w.Key, listOf(value.trimmed))})
	return w, err
}

func (v value) bloom() (*dataset.Bloom, error) {
	b := &dataset.Bloom{}
	if v.node.Kind == yaml.ScalarNode {
		if on, err := v.flag(); !on {
			return nil, err
		}
		return b, nil
	}
	return b, v.settings(fields{
		"schedule":            into(&b.Schedule, value.trimmed),
		"false_positive_rate": into(&b.FalsePositiveRate, value.fraction),
		"writes_announced":    into(&b.WritesAnnounced, value.flag),
	})
}

// id reads a key as people write it, or as the list of its parts.
func (v value) id(key cachekey.Shape) (string, error) {
	parts, err := listOf(value.text)(v)
	if err != nil {
		return "", err
	}
	var id string
	if v.node.Kind == yaml.SequenceNode {
		id, err = key.ID(parts...)
	} else {
		id, err = key.Parse(parts[0])
	}
	if err != nil {
		return "", v.errorf("%w", err)
	}
	return id, nil
}
