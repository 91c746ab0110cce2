package config

import (
	"errors"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

var errUnset = errors.New("is not set")

// text returns a scalar as it is written, so that 007 and 1.10 keep their digits.
func (v value) text() (string, error) {
	switch {
	case v.node.Kind != yaml.ScalarNode:
		return "", v.errorf("expected a single value, not a list or a mapping")
	case isNull(v.node):
		return "", v.errorf("has no value")
	case !strings.HasPrefix(v.node.ShortTag(), "!!"):
		return "", v.errorf("YAML takes a leading ! for a tag; put the value in quotes")
	}
	return v.node.Value, nil
}

// expanded returns the text with each ${NAME} and ${NAME:-default} replaced.
// What a variable holds is never parsed as YAML or expanded again.
func (v value) expanded() (string, error) {
	rest, err := v.text()
	if err != nil {
		return "", err
	}
	if regexp.MustCompile(`^\$\w+$`).MatchString(rest) {
		return "", v.errorf("write the variable as ${%s}", rest[1:])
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
			return "", v.errorf("write a variable as ${NAME} or ${NAME:-default}")
		}
		text, set := os.LookupEnv(m[1])
		if text == "" && m[2] != "" {
			text = m[3]
		} else if !set {
			return "", v.errorf("the environment variable %s %w", m[1], errUnset)
		}
		out.WriteString(text)
		rest = after[len(m[0]):]
	}
}

// count refuses zero, which Go's settings would take for the default.
func (v value) count() (int, error) {
	text, err := v.text()
	if err != nil {
		return 0, err
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return 0, v.errorf("%.60q is not a whole number of 1 or more; leave the setting out for the default", text)
	}
	return n, nil
}

func (v value) fraction() (float64, error) {
	text, err := v.text()
	if err != nil {
		return 0, err
	}
	f, err := strconv.ParseFloat(text, 64)
	if err != nil || f == 0 {
		return 0, v.errorf("%.60q is not a fraction above zero, such as 0.01 for 1%%", text)
	}
	return f, nil
}

func (v value) flag() (bool, error) {
	text, err := v.text()
	if err != nil {
		return false, err
	}
	var on bool
	if v.node.Decode(&on) != nil {
		return false, v.errorf("%.60q is not true or false, without quotes", text)
	}
	return on, nil
}

func (v value) duration() (time.Duration, error) {
	text, err := v.text()
	if err != nil {
		return 0, err
	}
	d, err := time.ParseDuration(daysAsHours(text))
	switch {
	case err == nil && d == 0:
		return 0, v.errorf("cannot be zero; leave it out for the default, or write 1ms for the least")
	case err == nil:
		return d, nil
	case regexp.MustCompile(`^[\d.]{1,20}$`).MatchString(text):
		return 0, v.errorf("%s needs a unit, as in %[1]ss; the units are ms, s, m, h and d", text)
	default:
		return 0, v.errorf("%.60q is not a duration such as 500ms, 30s, 5m, 1h30m or 7d", text)
	}
}

// daysAsHours turns 1d12h into 24h12h, which time.ParseDuration adds up.
func daysAsHours(text string) string {
	m := regexp.MustCompile(`^(\d+(?:\.\d+)?)d(.*)$`).FindStringSubmatch(text)
	if m == nil {
		return text
	}
	days, _ := strconv.ParseFloat(m[1], 64) // out of range gives +Inf, which is no duration
	return strconv.FormatFloat(days*24, 'f', -1, 64) + "h" + m[2]
}
