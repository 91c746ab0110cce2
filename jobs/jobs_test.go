package jobs_test

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/jobs"
)

func TestPayloadIsStable(t *testing.T) {
	for want, job := range map[string]jobs.Refresh{
		`{"v":1,"dataset":"sku","ids":["1001"]}`:                      {Dataset: "sku", IDs: []string{"1001"}},
		`{"v":1,"dataset":"feed","ids":["eu/de",""],"if_stale":true}`: {Dataset: "feed", IDs: []string{"eu/de", ""}, IfStale: true},
	} {
		if got, err := job.Payload(); err != nil || string(got) != want {
			t.Errorf("Payload = %s, %v; want %s", got, err, want)
		}
		if got, err := jobs.Parse([]byte(want)); err != nil || !reflect.DeepEqual(got, job) {
			t.Errorf("Parse(%s) = %+v, %v", want, got, err)
		}
	}
}

func TestTheLargestJobCanBeParsed(t *testing.T) {
	// JSON takes six bytes for a control character.
	job := jobs.Refresh{Dataset: "sku", IDs: slices.Repeat([]string{strings.Repeat("\x01", 1024)}, jobs.MaxIDs)}
	data, err := job.Payload()
	if err != nil {
		t.Fatal(err)
	}
	if got, err := jobs.Parse(data); err != nil || !slices.Equal(got.IDs, job.IDs) {
		t.Fatalf("Parse gave %d ids, %v", len(got.IDs), err)
	}
}

func TestMalformedJobsAreRefusedWithTheCause(t *testing.T) {
	for data, cause := range map[string]string{
		``:                                     "JSON",
		`{"dataset":"sku"}`:                    `"v" is 0`,
		`{"v":2,"dataset":"sku"}`:              `"v" is 2`,
		`{"v":1,"ids":["1"]}`:                  "no dataset",
		`{"v":1,"dataset":"sku","ids":[1]}`:    "ids",
		"{\"v\":1,\"dataset\":\"\xff\"}":       "UTF-8",
		strings.Repeat(" ", 4<<20) + `{"v":1}`: "4 MB",
		`{"v":1,"dataset":"sku","ids":[""` + strings.Repeat(`,""`, 500) + `]}`: "501 ids",
	} {
		if _, err := jobs.Parse([]byte(data)); !errors.Is(err, jobs.ErrMalformed) || !strings.Contains(err.Error(), cause) {
			t.Errorf("Parse(%.50q): %v; want it to say %q", data, err, cause)
		}
	}
	if _, err := (jobs.Refresh{Dataset: "sku", IDs: []string{"\xff"}}).Payload(); !errors.Is(err, jobs.ErrMalformed) {
		t.Errorf("Payload of an id that JSON would change: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"v":1,"dataset":"sku","ids":["1","\u00e9<"],"if_stale":true}`))
	f.Add([]byte(`{"v":1,"dataset":"top","ids":null}`))
	f.Add([]byte(`[`))
	f.Fuzz(func(t *testing.T, data []byte) {
		job, err := jobs.Parse(data)
		if err != nil {
			if !errors.Is(err, jobs.ErrMalformed) {
				t.Fatal(err)
			}
			return
		}
		written, err := job.Payload()
		if err != nil {
			t.Fatal(err)
		}
		if again, err := jobs.Parse(written); err != nil || !reflect.DeepEqual(again, job) {
			t.Fatalf("%+v came back as %+v, %v", job, again, err)
		}
	})
}

func TestTwinsAreKeptAndCountedInTheirOwnQueue(t *testing.T) {
	client := jobs.NewClient(sandboxtest.Client(t, sandboxtest.Redis(t, sandbox.RedisOptions{})), "shop:")
	if got := client.Queue("sku", jobs.Urgent); got != "shop:everwarm:sku:urgent" {
		t.Errorf("the queue is %q", got)
	}
	for _, delay := range []time.Duration{0, 0, time.Hour} {
		err := client.Enqueue(t.Context(), jobs.Refresh{Dataset: "sku", IDs: []string{"1"}}, jobs.Delivery{Priority: jobs.Urgent, Delay: delay})
		if err != nil {
			t.Fatal(err)
		}
	}
	for priority, want := range map[jobs.Priority]jobs.Backlog{jobs.Urgent: {Waiting: 2, Retrying: 1}, jobs.Background: {}} {
		got, err := client.Backlog(t.Context(), "sku", priority)
		if got.Age = 0; err != nil || got != want {
			t.Errorf("%s: got %+v, %v; want %+v", priority, got, err, want)
		}
	}
}
