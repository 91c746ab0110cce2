package jobs_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hibiken/asynq"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/jobs"
)

func TestPayloadIsStable(t *testing.T) {
	for want, job := range map[string]jobs.Refresh{
		`{"v":1,"dataset":"sku","ids":["1001"]}`:                      {Dataset: "sku", IDs: []string{"1001"}},
		`{"v":1,"dataset":"feed","ids":["eu/de",""],"if_stale":true}`: {Dataset: "feed", IDs: []string{"eu/de", ""}, IfStale: true},
	} {
		if got, err := job.Marshal(); err != nil || string(got) != want {
			t.Errorf("Payload = %s, %v; want %s", got, err, want)
		}
		if got, err := parse([]byte(want)); err != nil || !reflect.DeepEqual(got, job) {
			t.Errorf("Parse(%s) = %+v, %v", want, got, err)
		}
	}
}

func TestTheLargestJobCanBeParsed(t *testing.T) {
	// JSON takes six bytes for a control character.
	job := jobs.Refresh{Dataset: "sku", IDs: slices.Repeat([]string{strings.Repeat("\x01", 1024)}, 500)}
	data, err := job.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	if got, err := parse(data); err != nil || !slices.Equal(got.IDs, job.IDs) {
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
		if _, err := parse([]byte(data)); !isMalformed(err) || !strings.Contains(err.Error(), cause) {
			t.Errorf("Parse(%.50q): %v; want it to say %q", data, err, cause)
		}
	}
	if _, err := (jobs.Refresh{Dataset: "sku", IDs: []string{"\xff"}}).Marshal(); !isMalformed(err) {
		t.Errorf("Payload of an id that JSON would change: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"v":1,"dataset":"sku","ids":["1","\u00e9<"],"if_stale":true}`))
	f.Add([]byte(`{"v":1,"dataset":"top","ids":null}`))
	f.Add([]byte(`[`))
	f.Fuzz(func(t *testing.T, data []byte) {
		job, err := parse(data)
		if err != nil {
			if !isMalformed(err) {
				t.Fatal(err)
			}
			return
		}
		written, err := job.Marshal()
		if err != nil {
			t.Fatal(err)
		}
		if again, err := parse(written); err != nil || !reflect.DeepEqual(again, job) {
			t.Fatalf("%+v came back as %+v, %v", job, again, err)
		}
	})
}

func TestATaskGoesToTheUrgentQueue(t *testing.T) {
	client := asynq.NewClientFromRedisClient(sandboxtest.Client(t, sandboxtest.Redis(t, sandbox.RedisOptions{})))
	task, err := jobs.Refresh{Dataset: "sku", IDs: []string{"1"}}.Task("shop:")
	if err != nil {
		t.Fatal(err)
	}
	info, err := client.Enqueue(task)
	if err != nil || info.Queue != "shop:everwarm:sku:urgent" || info.Type != "everwarm:refresh" || string(info.Payload) != `{"v":1,"dataset":"sku","ids":["1"]}` {
		t.Errorf("got %+v, %v", info, err)
	}
	if _, err := (jobs.Refresh{}).Task(""); !isMalformed(err) {
		t.Errorf("a task with no dataset: %v", err)
	}
}

func parse(data []byte) (job jobs.Refresh, err error) {
	err = job.Unmarshal(data)
	return job, err
}

func isMalformed(err error) bool {
	return err != nil && strings.HasPrefix(err.Error(), "malformed job: ")
}
