package queue

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
)

// The bubble also fails the test if the probe leaves a goroutine behind.
func TestOnlyAnAsynqWithTheKnownScriptsIsAccepted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if err := CheckAsynq(); err != nil {
			t.Fatal(err)
		}
		refusals := map[string][]string{"does not send the script gone": append(knownScripts(), "gone")}
		for i, script := range knownScripts() {
			known := knownScripts()
			known[i] = "another"
			refusals["unknown script or command "+script] = known
		}
		for cause, known := range refusals {
			got := fmt.Sprint(checkAsynq(known))
			if !strings.Contains(got, cause) || !strings.Contains(got, "go get github.com/hibiken/asynq@"+asynqVersion) {
				t.Errorf("got %s; want an error that says %q and names the version", got, cause)
			}
		}
	})
}

func TestTheRefusalNamesTheAsynqThatIsTested(t *testing.T) {
	module, err := os.ReadFile("../../go.mod")
	if err != nil || !strings.Contains(string(module), "github.com/hibiken/asynq "+asynqVersion+"\n") {
		t.Errorf("go.mod does not require Asynq %s: %v", asynqVersion, err)
	}
}
