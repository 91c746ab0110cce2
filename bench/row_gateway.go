package main

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const gatewayToken = "0123456789abcdef0123456789abcdef"

// gatewayRows needs wrk on PATH.
func gatewayRows() []row {
	const bare, batch = "bare net/http", us + ", batch of 100"
	return []row{{
		name: "gateway", title: "The HTTP gateway, a cached value, 64 connections under wrk", group: wide, postgres: true,
		contestants: []contestant{{us, ours, gatewayReads(1)}, {bare, floor, bareHandler}, {batch, ours, gatewayReads(100)}},
		targets:     []target{atLeast(us, keysPerSecond, 0.85).times(bare), atLeast(batch, keysPerSecond, 15).times(us)},
	}}
}

func gatewayReads(ids int) func(*trial) {
	return func(t *trial) {
		url := t.startGateway() + "/1"
		if ids > 1 {
			url = strings.TrimSuffix(url, "/1") + "?id=" + strings.Join(mapped(sequence(ids), func(id int64) string { return fmt.Sprint(id) }), "&id=")
		}
		if body := fetch(url); ids > 1 && !strings.HasSuffix(body, `"errors":{}}`+"\n") {
			check(fmt.Errorf("some reads failed: %s", body))
		}
		t.report(keysPerSecond, float64(ids)*t.wrk(url))
	}
}

// bareHandler sends the gateway's answer from memory, while the same servers idle beside it.
func bareHandler(t *trial) {
	body, listener := []byte(fetch(t.startGateway()+"/1")), must(net.Listen("tcp", "127.0.0.1:0"))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body)
	})}
	go func() { _ = server.Serve(listener) }()
	t.closeLater(server)
	t.report(keysPerSecond, t.wrk("http://"+listener.Addr().String()+"/v1/"+datasetName+"/1"))
}

// startGateway starts a refresher and a gateway, and returns the URL of a private dataset.
func (t *trial) startGateway() string {
	t.createSKUs(1000)
	return t.startGatewayOf(t.refresher(skuSettings))
}

func (t *trial) startGatewayOf(r refresher) string {
	address := freeAddress()
	r.yaml += fmt.Sprintf("gateway: {listen: %q, token: %s}\n", address, gatewayToken)
	r.start()
	cmd := r.command("gateway", "--log-level", "warn")
	cmd.Stderr = os.Stderr
	t.start(cmd)
	await("the gateway", time.Minute, func() bool { return isReady(address) })
	return "http://" + address + "/v1/" + datasetName
}

func fetch(url string) string {
	request := must(http.NewRequest(http.MethodGet, url, nil))
	request.Header.Set("Authorization", "Bearer "+gatewayToken)
	response, err := http.DefaultClient.Do(request)
	check(err)
	defer response.Body.Close()
	body := string(must(io.ReadAll(response.Body)))
	if response.StatusCode != http.StatusOK {
		check(fmt.Errorf("%s answered %s: %s", url, response.Status, body))
	}
	return body
}

// wrk returns the requests a second, all of which must succeed. It runs for whole seconds.
func (t *trial) wrk(url string) float64 {
	seconds := cmp.Or(int(t.Duration.Seconds()), 1)
	output := must(exec.CommandContext(t.ctx, "wrk", "-t1", "-c64", fmt.Sprintf("-d%ds", seconds), "-H", "Authorization: Bearer "+gatewayToken, url).Output())
	rate := regexp.MustCompile(`Requests/sec:\s+([\d.]+)`).FindSubmatch(output)
	if rate == nil || regexp.MustCompile(`Non-2xx|Socket errors`).Match(output) {
		check(fmt.Errorf("wrk failed:\n%s", output))
	}
	return must(strconv.ParseFloat(string(rate[1]), 64))
}
