package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"
)

func demoRows() []row {
	return []row{{
		name: "demo", title: "Requests a second to the demo, from 16 connections on the same machine", group: wide, rounds: 1,
		contestants: []contestant{{us, ours, demoEndpoints}},
	}}
}

func demoEndpoints(t *trial) {
	const callers = 16
	base := t.startDemo()
	time.Sleep(3 * time.Second) // its refresher starts by warming keys and building a filter
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: callers}}
	for _, endpoint := range []struct {
		path, holds string
		status      int
	}{
		{"/sku/1001", `"id":1001`, http.StatusOK},
		{"/sku/999999", "not found", http.StatusNotFound},
		{"/leaderboard/1", `"player":"player-`, http.StatusOK},
		{"/feed/eu/de", `"body":`, http.StatusOK},
	} {
		request := t.measure(callers, func(c *caller) func() {
			get := must(http.NewRequestWithContext(c.ctx, http.MethodGet, base+endpoint.path, nil))
			return func() {
				response, err := client.Do(get)
				check(err)
				defer response.Body.Close()
				if body := must(io.ReadAll(response.Body)); response.StatusCode != endpoint.status || !bytes.Contains(body, []byte(endpoint.holds)) {
					check(fmt.Errorf("%s answered %s: %.200s", endpoint.path, response.Status, body))
				}
			}
		})
		t.report(endpoint.path, 1e9/request.ns)
	}
}

// startDemo returns the URL that the demo prints once it is serving.
func (t *trial) startDemo() string {
	cmd := exec.CommandContext(t.ctx, t.build("reader-demo"), "-port", "0")
	cmd.Stderr = os.Stderr
	lines := bufio.NewScanner(must(cmd.StdoutPipe()))
	t.start(cmd)
	for lines.Scan() {
		if rest, ok := strings.CutPrefix(lines.Text(), "Open "); ok {
			url, _, _ := strings.Cut(rest, ",")
			return url
		}
	}
	check(errors.New("the demo ended without printing its address"))
	return ""
}
