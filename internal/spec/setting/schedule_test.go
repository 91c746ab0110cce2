package setting_test

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/everwarm/everwarm/internal/spec/setting"
)

func TestScheduleTicks(t *testing.T) {
	const berlin, newYork = "CRON_TZ=Europe/Berlin ", "TZ=America/New_York "
	for _, c := range []struct {
		name, spec string
		times      []string // in UTC in 2025: a start, then its ticks
	}{
		{"a period counts from a fixed point", "@every 15m", []string{"01-01 10:07", "01-01 10:15", "01-01 10:30"}},
		{"a period in days", "@every 1d", []string{"01-01 10:07", "01-02 00:00", "01-03 00:00"}},
		{"Sunday as 7", "0 6 * * 7", []string{"01-01 10:07", "01-05 06:00", "01-12 06:00"}},
		{"a range up to 7", "0 6 * * 2,6-7", []string{"01-01 10:07", "01-04 06:00", "01-05 06:00", "01-07 06:00"}},
		{"a range up to Sunday", "0 6 * * SAT-SUN", []string{"01-01 10:07", "01-04 06:00", "01-05 06:00", "01-11 06:00"}},
		{"a step that reaches 7", "0 6 * * 1-7/3", []string{"01-01 10:07", "01-02 06:00", "01-05 06:00", "01-06 06:00"}},
		{"a step that passes 7", "0 6 * * 2-7/4", []string{"01-01 10:07", "01-04 06:00", "01-07 06:00"}},
		{"UTC is the default", "@daily", []string{"01-01 10:07", "01-02 00:00"}},
		{"a skipped time in the east", berlin + "30 2 * * *", []string{"03-29 00:00", "03-29 01:30", "03-30 01:30", "03-31 00:30"}},
		{"a repeated time in the east", berlin + "30 2 * * *", []string{"10-25 00:00", "10-25 00:30", "10-26 01:30", "10-27 01:30"}},
		{"a skipped time in the west", newYork + "30 2 * * *", []string{"03-08 00:00", "03-08 07:30", "03-09 06:30", "03-10 06:30"}},
		{"a repeated time in the west", newYork + "30 1 * * *", []string{"11-01 00:00", "11-01 05:30", "11-02 05:30", "11-03 06:30"}},
		{"hourly through a repeated hour", berlin + "0 * * * *", []string{"10-25 23:30", "10-26 00:00", "10-26 01:00", "10-26 02:00"}},
	} {
		schedule, err := setting.ParseSchedule(c.spec)
		if err != nil {
			t.Fatal(err)
		}
		now, err := time.Parse("2006-01-02 15:04", "2025-"+c.times[0])
		if err != nil {
			t.Fatal(err)
		}
		for _, want := range c.times[1:] {
			now = schedule.Next(now.In(time.FixedZone("the process's own", 5*3600+1800)))
			if got := now.UTC().Format("01-02 15:04"); got != want {
				t.Errorf("%s: got %s, want %s", c.name, got, want)
			}
		}
	}
}

func TestScheduleRefuses(t *testing.T) {
	for _, spec := range []string{
		"", "often", "* * * *", "* * * * * *", "61 * * * *", "* * * * 8", "* * * * 7-1", "0 0 30 2 *", "@every -1h", "@every 10ms", "@every",
		"TZ=", "TZ=UTC", "TZ=Local @daily", "TZ=Nowhere/City @daily", "TZ=UTC TZ=",
	} {
		if _, err := setting.ParseSchedule(spec); err == nil {
			t.Errorf("accepted %q", spec)
		}
	}
}

func FuzzParseSchedule(f *testing.F) {
	for _, seed := range []string{"@every 1m", "*/5 1-3 * jan mon", "CRON_TZ=Europe/Berlin @daily"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, spec string) {
		now := time.Date(2025, 3, 30, 0, 59, 59, 0, time.UTC)
		if schedule, err := setting.ParseSchedule(spec); err == nil && !schedule.Next(now).After(now) {
			t.Fatalf("%q does not advance", spec)
		}
	})
}
