package demo

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/lab"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/page"
)

const (
	startTimeout = 2 * time.Minute
	stopTimeout  = 30 * time.Second
)

// demo is what has been started so far.
type demo struct {
	lab.Config

	url                   string   // of the page
	logPipe               *os.File // takes the log of this process and of the refresher
	redisURL, postgresURL string
	servers               []string // descriptions, with no passwords
	registry              *prometheus.Registry
	cleanups              []func(context.Context) error
}

func run(ctx context.Context, opts options) (err error) {
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(opts.port)))
	if err != nil {
		return fmt.Errorf("%w; choose another --port", err)
	}
	defer listener.Close()

	d := &demo{url: "http://" + listener.Addr().String(), registry: prometheus.NewRegistry()}
	d.Rate = opts.rate
	defer func() { err = errors.Join(err, d.stop()) }()
	if err := d.startLog(); err != nil {
		return err
	}
	starting, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	fmt.Println("Starting the shop...")
	if err := d.start(starting, opts); ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	return d.serve(ctx, listener)
}

func (d *demo) serve(ctx context.Context, listener net.Listener) error {
	experiments := lab.New(d.Config)
	mux := http.NewServeMux()
	d.Shop.Routes(mux, d.Log)
	page.Routes(mux, experiments, d.servers)
	mux.Handle("GET /metrics", promhttp.HandlerFor(d.registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: localOnly(mux), ReadHeaderTimeout: 10 * time.Second}

	var running sync.WaitGroup
	defer running.Wait()
	defer server.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	failed := make(chan error, 1)
	running.Go(func() { experiments.Run(ctx) })
	running.Go(func() { failed <- server.Serve(listener) })

	fmt.Printf(`
  %[2]s
  Refresher: process %[3]d, with metrics at %[4]s/metrics

Open %[1]s, or try:

  curl -i %[1]s/sku/1001
  curl -i %[1]s/sku/999999
  curl %[1]s/leaderboard/1
  curl %[1]s/leaderboard/1/player-0042
  curl %[1]s/feed/eu/en
  curl %[1]s/metrics

Ctrl-C stops the demo and removes all that it made.
`, d.url, strings.Join(d.servers, "\n  "), d.Refresher.PID(), d.Refresher.URL)

	select {
	case <-ctx.Done():
		return nil
	case <-d.Refresher.Done():
		return errors.New("the refresher has ended")
	case err := <-failed:
		return err
	}
}

// localOnly refuses a foreign name that resolves to loopback, whose pages would count as same-origin.
func localOnly(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if host, _, _ := strings.Cut(r.Host, ":"); host != "127.0.0.1" && host != "localhost" {
			http.Error(w, "the demo answers only as 127.0.0.1 or localhost", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	}
}

func (d *demo) closeLater(closer func() error) {
	d.cleanups = append(d.cleanups, func(context.Context) error { return closer() })
}

func (d *demo) stop() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	for _, cleanup := range slices.Backward(d.cleanups) {
		err = errors.Join(err, cleanup(ctx))
	}
	return err
}
