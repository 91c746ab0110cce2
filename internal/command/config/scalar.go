package config

import (
	"errors"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/everwarm/everwarm/internal/spec/setting"
)

var errUnset = errors.New("is not set")

// scalar returns a value as it is written. The parsers below start from this text,
// because YAML's own rules would read 010 as 8, and would refuse a quoted number.
func (n node) scalar() (string, error) {
	switch {
	case n.raw.Kind != yaml.ScalarNode:
		return "", n.errorf("expected a single value, not a list or a mapping")
	case isNull(n.raw):
		return "", n.errorf("has no value")
	case !strings.HasPrefix(n.raw.ShortTag(), "!!"):
		return "", n.errorf("YAML takes a leading ! for a tag; put the value in quotes")
	}
	return n.raw.Value, nil
}

// expandEnv returns the text with each ${NAME} and ${NAME:-default} replaced.
// What a variable holds is never parsed as YAML or expanded again.
func (n node) expandEnv() (string, error) {
	rest, err := n.scalar()
	if err != nil {
		return "", err
	}
	if regexp.MustCompile(`^\$\w+$`).MatchString(rest) {
		return "", n.errorf("write the variable as ${%s}", rest[1:])
	}
	variable := regexp.MustCompile(`^([A-Za-z_]\w*)(:-([^{}]*))?\}`)
	var out strings.Builder
	for {
		before, after, found := strings.Cut(rest, "${")
		out.WriteString(before)
		if !found {
			return strings.TrimSpace(out.String()), nil
		}
		m := variable.FindStringSubmatch(after)
		if m == nil {
			return "", n.errorf("write a variable as ${NAME} or ${NAME:-default}")
		}
		text, set := os.LookupEnv(m[1])
		if text == "" && m[2] != "" {
			text = m[3]
		} else if !set {
			return "", n.errorf("the environment variable %s %w", m[1], errUnset)
		}
		out.WriteString(text)
		rest = after[len(m[0]):]
	}
}

// positiveInt refuses zero, because a zero in the Go settings means the default.
func (n node) positiveInt() (int, error) {
	text, err := n.scalar()
	if err != nil {
		return 0, err
	}
	number, err := strconv.Atoi(text)
	if err != nil || number < 1 {
		return 0, n.errorf("%.60q is not a whole number of 1 or more; leave the setting out for the default", text)
	}
	return number, nil
}

// fraction refuses zero, as positiveInt does.
func (n node) fraction() (float64, error) {
	text, err := n.scalar()
	if err != nil {
		return 0, err
	}
	f, err := strconv.ParseFloat(text, 64)
	if err != nil || f == 0 {
		return 0, n.errorf("%.60q is not a fraction above zero, such as 0.01 for 1%%", text)
	}
	return f, nil
}

func (n node) boolean() (bool, error) {
	text, err := n.scalar()
	if err != nil {
		return false, err
	}
	var on bool
	if n.raw.Decode(&on) != nil {
		return false, n.errorf("%.60q is not true or false, without quotes", text)
	}
	return on, nil
}

func (n node) duration() (time.Duration, error) {
	text, err := n.scalar()
	if err != nil {
		return 0, err
	}
	d, err := setting.ParseDuration(text)
	switch {
	case err == nil && d == 0:
		return 0, n.errorf("cannot be zero; leave it out for the default, or write 1ms for the least")
	case err == nil:
		return d, nil
	case regexp.MustCompile(`^[\d.]{1,20}$`).MatchString(text):
		return 0, n.errorf("%s needs a unit, as in %[1]ss; the units are ms, s, m, h and d", text)
	default:
		return 0, n.errorf("%.60q is not a duration such as 500ms, 30s, 5m, 1h30m or 7d", text)
	}
}
