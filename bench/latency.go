package main

import (
	"bytes"
	"io"
	"net"
	"net/url"
	"sync/atomic"
	"time"
)

// A slowLink is a loopback proxy that adds latency to each round trip, by holding
// every request back. Requests in flight do not wait for each other, as on a network.
type slowLink struct {
	url   string       // the server's URL, with the proxy's address in it
	delay atomic.Int64 // a time.Duration
}

// startSlowLink returns a link that lasts as long as the process.
func startSlowLink(serverURL string, delay time.Duration) *slowLink {
	address, listener := must(url.Parse(serverURL)), must(net.Listen("tcp", "127.0.0.1:0"))
	server := address.Host
	address.Host = listener.Addr().String()
	link := &slowLink{url: address.String()}
	link.setDelay(delay)
	go func() {
		for {
			go link.forward(must(listener.Accept()), server)
		}
	}()
	return link
}

func (l *slowLink) setDelay(delay time.Duration) { l.delay.Store(int64(delay)) }

// forward serves one connection. It ignores errors, since the client sees them as a closed connection.
func (l *slowLink) forward(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	type request struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan request, 1024)
	go func() {
		defer close(inFlight)
		for buffer := make([]byte, 64<<10); ; {
			n, err := client.Read(buffer)
			if err != nil {
				return
			}
			inFlight <- request{bytes.Clone(buffer[:n]), time.Now().Add(time.Duration(l.delay.Load()))}
		}
	}()
	go func() {
		defer server.Close()
		for r := range inFlight {
			time.Sleep(time.Until(r.due))
			_, _ = server.Write(r.data)
		}
	}()
	_, _ = io.Copy(client, server)
}

// addLatency puts a slow link before each server, for the clients that are opened from now on.
// The links run in a process of their own, which keeps them out of the contestant's
// scheduler and profile. That process runs the same contestant, which must call serveSlowLinks if t.Part is set.
func (t *trial) addLatency() {
	part := t.order
	part.Part = true
	var urls [2]string
	check(startProcess(t.ctx, part).out.Decode(&urls))
	t.RedisURL, t.PostgresURL = urls[0], urls[1]
}

// serveSlowLinks sends the links' URLs to addLatency, and serves until the trial's process ends.
func (t *trial) serveSlowLinks(delay time.Duration) {
	send([2]string{startSlowLink(t.RedisURL, delay).url, startSlowLink(t.PostgresURL, delay).url})
	<-t.cue
}
