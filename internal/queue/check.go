package queue

import (
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

const (
	// asynqVersion is a release of Asynq that has the known scripts.
	asynqVersion = "v0.26.0"
	// dequeueScript is the SHA-1 of the script with which Asynq takes a job.
	dequeueScript = "a8153319360adc71cdc370107f8ab9786f204765"
	// probeTimeout is how long Asynq gets to run every known script. It needs a few milliseconds.
	probeTimeout = 10 * time.Second
)

// knownScripts returns the SHA-1 and keys of each script that Asynq runs during
// a probe. Before changing one, check this package against Asynq's internal/rdb.
func knownScripts() []string {
	return []string{
		"98d28b42650870a743450ffda9791e9e19c6991b [asynq:{q}:t:job asynq:{q}:pending]",     // It adds a ready job.
		"8ce6b38a99b73194585c251eb3c2a89559f37a87 [asynq:{q}:t:job asynq:{q}:scheduled]",   // It adds a delayed job.
		"522b1a6ae66fe79ea2f24a9af58798ab71879035 [asynq:{q}:scheduled asynq:{q}:pending]", // It readies the delayed jobs that are due.
		"522b1a6ae66fe79ea2f24a9af58798ab71879035 [asynq:{q}:retry asynq:{q}:pending]",     // It readies the failed jobs that are due.
		"16988a462595f6ee317be300951533b004f27f5c [asynq:{q}:lease]",                       // It lists the jobs of dead workers.
		"e33b162cbcaa58a573d0f5a5067b4c3e2246e079 [asynq:{q}:active]",                      // It lists the running jobs.
		"49c4326d80c1db9c476da2aa7f4438d03688f82b [asynq:{q}:completed]",                   // It deletes the retained jobs that have expired.
		"7c08714194a1ed81153180b36590c51f1ccd7d42 [asynq:{q}:aggregation_sets]",            // It tidies groups, which everwarm does not use.
		dequeueScript + " [asynq:{q}:pending asynq:{q}:paused asynq:{q}:active asynq:{q}:lease]",
	}
}

// CheckAsynq returns an error if the program was built with an Asynq whose
// scripts or keys this package does not know. It needs no Redis.
func CheckAsynq() error { return checkAsynq(knownScripts()) }

func checkAsynq(known []string) error {
	sent := make(probe)
	ctx, stop := context.WithTimeout(context.Background(), probeTimeout)
	defer stop()
	go sent.run(ctx)

	fault, missing := "", slices.Clone(known)
	for command := range sent {
		missing = slices.DeleteFunc(missing, func(script string) bool { return script == command })
		if fault == "" && !slices.Contains(known, command) {
			fault = "it sends the unknown script or command " + command
		}
		if fault != "" || len(missing) == 0 {
			stop()
		}
	}
	if fault == "" && len(missing) == 0 {
		return nil
	}
	if fault == "" {
		fault = "it does not send the script " + missing[0]
	}
	return fmt.Errorf("this program was built with an Asynq that everwarm does not know: %s; "+
		"upgrade everwarm, or run: go get github.com/hibiken/asynq@%s", fault, asynqVersion)
}

// probe is a hook that answers in place of Redis, and passes on what Asynq sends.
type probe chan string

// run uses Asynq as this package does until ctx ends, and then closes the probe.
// Asynq's errors do not matter, since the replies are made up.
func (p probe) run(ctx context.Context) {
	defer close(p)
	unconnected := redis.NewClient(&redis.Options{})
	defer unconnected.Close()
	unconnected.AddHook(p)
	rdb := asynqRedis{unconnected}

	client := asynq.NewClientFromRedisClient(rdb)
	for _, delay := range []time.Duration{0, time.Hour} {
		_, _ = client.Enqueue(asynq.NewTask("probe", nil), asynq.Queue("q"), asynq.TaskID("job"), asynq.ProcessIn(delay))
	}
	_, _ = asynq.NewInspectorFromRedisClient(rdb).ListActiveTasks("q")
	server := asynq.NewServerFromRedisClient(rdb, asynq.Config{
		Queues: map[string]int{"q": 1}, LogLevel: asynq.FatalLevel,
		TaskCheckInterval: time.Millisecond, DelayedTaskCheckInterval: time.Millisecond, JanitorInterval: time.Millisecond,
	})
	_ = server.Start(asynq.NotFoundHandler())
	<-ctx.Done()
	server.Shutdown()
}

func (p probe) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(_ context.Context, cmd redis.Cmder) error {
		args := cmd.Args()
		switch {
		case cmd.Name() == "sadd" && args[1] == queueListKey: // This one may outlast run, so it must not use the channel.
		case cmd.Name() == "evalsha":
			keys, _ := args[2].(int)
			p <- fmt.Sprint(args[1], " ", args[3:3+keys])
			if args[1] == dequeueScript {
				return redis.Nil
			}
		default:
			p <- cmd.Name()
		}
		return nil
	}
}

func (p probe) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(context.Context, []redis.Cmder) error {
		p <- "(a pipeline)"
		return nil
	}
}

func (p probe) DialHook(redis.DialHook) redis.DialHook {
	return func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed }
}
