package config

import (
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/spec/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Dataset is a dataset that SQL loads.
type Dataset struct {
	// Settings has a zero for each setting that the file leaves out. Its Load and
	// Keys are nil until the caller binds them to its Query and KeysQuery.
	Settings spec.Dataset
	// Public lets anybody read the dataset through the gateway.
	Public bool
	// Line is the line of the dataset's name in the file.
	Line int
}

func (n node) datasets() ([]Dataset, error) {
	entries, err := n.entries()
	if err != nil {
		return nil, err
	}
	datasets := make([]Dataset, len(entries))
	for i, entry := range entries {
		if err := datasets[i].decode(entry); err != nil {
			return nil, err
		}
	}
	return datasets, nil
}

func (d *Dataset) decode(n node) error {
	s := &d.Settings
	s.Name, d.Line = n.name, n.line
	var pinned []node // parsed last, since the key may come after them in the file
	err := n.decodeSettings(decoders{
		"key":            into(&s.Key, node.key),
		"rows":           into(&s.Rows, node.rows),
		"ranking":        into(&s.Ranking, node.ranking),
		"query":          into(&s.Query, node.sql),
		"keys":           into(&s.KeysQuery, node.sql),
		"ttl":            into(&s.TTL, node.duration),
		"max_stale":      into(&s.MaxStale, node.duration),
		"retain":         into(&s.Retain, node.duration),
		"null_ttl":       into(&s.NullTTL, node.duration),
		"timeout":        into(&s.Timeout, node.duration),
		"min_interval":   into(&s.MinInterval, node.duration),
		"batch":          into(&s.Batch, node.positiveInt),
		"max_concurrent": into(&s.MaxConcurrent, node.positiveInt),
		"schedule":       into(&s.Schedule, node.nonEmptyText),
		"watch":          d.decodeWatch,
		"unwatched":      into(&s.Unwatched, listOf(node.nonEmptyText)),
		"max_lag":        into(&s.MaxLag, node.duration),
		"bloom":          into(&s.Bloom, node.bloom),
		"public":         into(&d.Public, node.boolean),
		"hot": func(n node) error {
			return n.decodeSettings(decoders{
				"ids":    func(n node) error { pinned = n.items(); return nil },
				"copies": into(&s.Hot.Copies, node.positiveInt),
			})
		},
	})
	switch {
	case err != nil:
		return err
	case s.Query == "":
		return n.errorf("needs a query, the SQL that loads one key")
	case s.KeysQuery != "" && len(s.Key) == 0:
		return n.lookup("keys").errorf("has no effect without key, as in key: {id: int}")
	case s.MaxLag != 0 && !s.Watched():
		return n.lookup("max_lag").errorf("has no effect without watch, as in watch: true")
	case s.MaxLag > 0 && s.MaxLag < s.MinInterval:
		return n.lookup("max_lag").errorf("%v is shorter than the min_interval of %v", s.MaxLag, s.MinInterval)
	}
	for _, item := range pinned {
		id, err := item.id(s.Key)
		if err != nil {
			return err
		}
		s.Hot.IDs = append(s.Hot.IDs, id)
	}
	return d.validate(n)
}

// validate applies the same rules as for a dataset written in Go, and names the line
// of the setting at fault. Those rules require Load and Keys, so a copy is bound to no database.
func (d *Dataset) validate(n node) error {
	bound := d.Settings
	pgsql.SQL{Query: bound.Query, Keys: bound.KeysQuery}.Bind(nil, &bound)
	_, err := spec.Of(&bound)
	invalid, ok := errors.AsType[*setting.Error](err)
	if !ok {
		return err
	}
	// A setting's Go and YAML names differ only in case and underscores.
	for path, setting := range n.doc.decoded {
		if name, ok := strings.CutPrefix(path, n.path+"."); ok && codec.Fold(name) == codec.Fold(invalid.Setting) {
			return setting.errorf("%s", invalid.Problem)
		}
	}
	return n.errorf("%s: %s", strings.ToLower(invalid.Setting), invalid.Problem)
}

func (n node) nonEmptyText() (string, error) {
	text, err := n.scalar()
	if text = strings.TrimSpace(text); err == nil && text == "" {
		err = n.errorf("is empty")
	}
	return text, err
}

func (n node) key() (cachekey.Shape, error) {
	if n.raw.Kind != yaml.MappingNode {
		return nil, n.errorf("give each part's name and type, as in {id: int} or {region: text, lang: text}")
	}
	entries, err := n.entries()
	if err != nil {
		return nil, err
	}
	var key cachekey.Shape
	for _, entry := range entries {
		partType, err := entry.scalar()
		if err != nil {
			return nil, err
		}
		key = append(key, cachekey.Part{Name: entry.name, Type: cachekey.PartType(strings.ToLower(partType))})
	}
	return key, nil
}

func (n node) rows() (dataset.Rows, error) {
	text, err := n.scalar()
	switch {
	case err != nil || strings.EqualFold(text, "one"):
		return dataset.One, err
	case strings.EqualFold(text, "many"):
		return dataset.Many, nil
	default:
		return 0, n.errorf("%.60q is not one or many", text)
	}
}

func (n node) ranking() (*dataset.Ranking, error) {
	r := new(dataset.Ranking)
	const example = `write it as {member: player, order: "score desc, reached"}`
	if n.raw.Kind != yaml.MappingNode {
		return nil, n.errorf(example)
	}
	if n.hasSplitOrder() {
		return nil, n.errorf("put an order of several columns in quotes; %s", example)
	}
	err := n.decodeSettings(decoders{"member": into(&r.Member, node.nonEmptyText), "order": into(&r.Order, node.order)})
	if err == nil && (r.Member == "" || r.Order == "") {
		err = n.errorf("needs a member and an order; %s", example)
	}
	return r, err
}

// hasSplitOrder reports whether a setting without a value follows the order of a ranking
// in braces. YAML has then ended the order at a comma, and taken its next column for that setting.
func (n node) hasSplitOrder() bool {
	previous := ""
	for pair := range slices.Chunk(n.raw.Content, 2) {
		name, value := pair[0].Value, pair[1]
		if previous == "order" && name != "member" && isNull(value) {
			return n.raw.Style&yaml.FlowStyle != 0
		}
		previous = name
	}
	return false
}

// order reads columns that are written as "score desc, reached" or as [score desc, reached].
func (n node) order() (string, error) {
	columns, err := listOf(node.nonEmptyText)(n)
	return strings.Join(columns, ", "), err
}

// decodeWatch reads true, false or a list of entries.
func (d *Dataset) decodeWatch(n node) (err error) {
	if n.raw.Kind != yaml.ScalarNode {
		d.Settings.Watch, err = listOf(node.watch)(n)
	} else if d.Settings.WatchAll, err = n.boolean(); err != nil {
		return n.errorf("write true, or write each entry as {table: skus, key: [id]}")
	}
	return err
}

func (n node) watch() (dataset.Watch, error) {
	var w dataset.Watch
	if n.raw.Kind != yaml.MappingNode {
		return w, n.errorf("write each entry as {table: skus, key: [id]}")
	}
	err := n.decodeSettings(decoders{"table": into(&w.Table, node.nonEmptyText), "key": into(&w.Key, listOf(node.nonEmptyText))})
	return w, err
}

func (n node) bloom() (*dataset.Bloom, error) {
	b := &dataset.Bloom{}
	if n.raw.Kind == yaml.ScalarNode {
		if on, err := n.boolean(); !on {
			return nil, err
		}
		return b, nil
	}
	return b, n.decodeSettings(decoders{
		"schedule":            into(&b.Schedule, node.nonEmptyText),
		"false_positive_rate": into(&b.FalsePositiveRate, node.fraction),
		"writes_announced":    into(&b.WritesAnnounced, node.boolean),
	})
}

// id parses a key written as eu/de or as [eu, de].
func (n node) id(key cachekey.Shape) (string, error) {
	parts, err := listOf(node.scalar)(n)
	if err != nil {
		return "", err
	}
	var id string
	if n.raw.Kind == yaml.SequenceNode {
		id, err = key.ID(parts...)
	} else {
		id, err = key.Parse(parts[0])
	}
	if err != nil {
		return "", n.errorf("%w", err)
	}
	return id, nil
}
