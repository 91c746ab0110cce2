package setting

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// ParseSchedule reads a five-field cron spec, a descriptor such as "@daily" or
// "@every 1m", optionally after a zone such as "CRON_TZ=Europe/Berlin". The
// default zone is UTC. Every process gets the same ticks from the same spec.
func ParseSchedule(spec string) (cron.Schedule, error) {
	zone, rest := time.UTC, strings.TrimSpace(spec)
	if after, ok := strings.CutPrefix(strings.TrimPrefix(rest, "CRON_"), "TZ="); ok {
		var name string
		var err error
		name, rest, _ = strings.Cut(after, " ")
		if zone, err = time.LoadLocation(name); err != nil || name == "" || name == "Local" {
			return nil, fmt.Errorf("%q does not name a time zone such as Europe/Berlin", spec)
		}
		rest = strings.TrimSpace(rest)
	}
	if text, ok := strings.CutPrefix(rest, "@every "); ok {
		period, err := ParseDuration(strings.TrimSpace(text))
		if err != nil || period < time.Second {
			return nil, fmt.Errorf("%q needs a period of at least 1s, such as 90s, 15m or 1d", spec)
		}
		return every(period), nil
	}
	parsed, err := cron.ParseStandard("TZ=UTC " + sundayAsZero(rest))
	if err != nil {
		return nil, fmt.Errorf("%q is not a cron spec: %w", spec, err)
	}
	fields, ok := parsed.(*cron.SpecSchedule)
	if !ok || fields.Next(time.Now()).IsZero() {
		return nil, fmt.Errorf("%q never fires", spec)
	}
	if allHours := uint64(1<<24 - 1); fields.Hour&allHours == allHours {
		fields.Location = zone
		return fields, nil
	}
	return wallClock{fields, zone}, nil
}

// sundayAsZero rewrites the days of the week that end at 7 or at "sun". Crontabs
// allow that, and the library knows Sunday only as the first day.
func sundayAsZero(spec string) string {
	fields := strings.Fields(strings.ToLower(spec))
	if len(fields) != 5 {
		return spec
	}
	names := []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}
	toSunday := regexp.MustCompile(`^([0-6]|` + strings.Join(names[1:], "|") + `)-(?:7|sun)(?:/([1-7]))?$`)
	days := strings.Split(fields[4], ",")
	for i, day := range days {
		if day == "7" || day == "7-7" {
			days[i] = "0"
		} else if m := toSunday.FindStringSubmatch(day); m != nil && day != "0-sun" {
			first, err := strconv.Atoi(m[1])
			if err != nil {
				first = slices.Index(names, m[1])
			}
			step, _ := strconv.Atoi(cmp.Or(m[2], "1"))
			if days[i] = fmt.Sprintf("%d-6/%d", first, step); (7-first)%step == 0 {
				days[i] += ",0"
			}
		}
	}
	return strings.Join(append(fields[:4], strings.Join(days, ",")), " ")
}

// every ticks at the multiples of a period, not from the start of the process.
type every time.Duration

func (e every) Next(t time.Time) time.Time {
	return t.Truncate(time.Duration(e)).Add(time.Duration(e))
}

// wallClock fires once for each matching time of day, even one that a change
// to or from daylight saving time skips or repeats.
type wallClock struct {
	fields *cron.SpecSchedule // in UTC
	zone   *time.Location
}

func (w wallClock) Next(t time.Time) time.Time {
	in := func(t time.Time, zone *time.Location) time.Time {
		return time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), t.Second(), 0, zone)
	}
	for wall := in(t.In(w.zone), time.UTC); ; {
		if wall = w.fields.Next(wall); wall.IsZero() {
			return wall
		}
		if next := in(wall, w.zone); next.After(t) {
			return next
		}
	}
}
