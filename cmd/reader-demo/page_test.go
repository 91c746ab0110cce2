package main

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/lab"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// browser is headless Chromium with the demo's page open. Its requests pass
// through handler, which lets a test stand in for a demo that misbehaves.
type browser struct {
	t       *testing.T
	ctx     context.Context
	demo    http.HandlerFunc
	handler atomic.Pointer[http.HandlerFunc]
}

func checkPage(p *process) {
	target, err := url.Parse(p.url)
	must(p.t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	b := &browser{t: p.t, demo: proxy.ServeHTTP}
	b.serve(b.demo)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*b.handler.Load())(w, r) }))
	defer front.Close()
	ctx, closeBrowser := openBrowser(p.t)
	defer closeBrowser()
	b.ctx = ctx
	b.do(chromedp.EmulateViewport(1400, 1000), chromedp.Navigate(front.URL))
	_, err = chromedp.Run(ctx, chromedp.Evaluate[bool](`onerror = onunhandledrejection = () => { window.threw = true }; true`))
	must(p.t, err)

	b.checkLive()
	checkWrites(p)
	b.checkNarrowScreen()
	state, began := get[lab.State](p, "/demo/state"), time.Now()
	b.checkLostPress(p.url + "/demo/scenarios/stampede")
	b.checkStates(state)
	b.until(`!window.threw`)
	checkStampede(p, began)
}

// checkLive starts a scenario from the keyboard, and looks at what the real demo shows.
func (b *browser) checkLive() {
	b.until(`document.querySelector("#writes button")?.ariaDisabled === "false"`)
	b.do(chromedp.Focus(chromedp.CSS("#writes button")), chromedp.KeyEvent(kb.Enter))
	b.until(`!document.querySelector("#writes .result").hidden`)
	b.until(`document.querySelectorAll("#writes .score b").length === 6 && /TTL of 1\ss/.test(document.querySelector("#writes").innerText)`)
	b.until(`document.querySelectorAll(".scenario button[aria-disabled=false]").length === 7`)
	b.until(`document.activeElement.matches("#writes button")`)
	b.until(`document.querySelectorAll(".node").length === 1 && document.getElementById("notice").hidden`)
	b.until(`/^1\s+player-\d{4}\s+[\d,]+$/.test(document.querySelector("#leaderboard li")?.innerText)`)
	// Each of the four charts has pixels in everwarm's colour.
	b.until(`[...document.querySelectorAll("canvas")].filter((canvas) => {
		const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
		return new Uint32Array(pixels.buffer).includes(0xff3ea2ff);
	}).length === 4`)
}

func (b *browser) checkNarrowScreen() {
	b.do(chromedp.EmulateViewport(320, 600))
	b.until(`document.querySelectorAll("#leaderboard li").length === 8 && document.querySelectorAll("#feed li").length === 7 &&
		document.documentElement.scrollWidth <= 320 &&
		[...document.querySelectorAll(".card, .card li, #feed span")].every((box) => box.scrollWidth <= box.clientWidth)`)
	// A figure's side does not show by colour alone.
	b.until(`[...document.querySelectorAll(".chart, .node, #writes")].every(({ innerText }) => /everwarm[^]*cache-aside/.test(innerText))`)
}

// checkLostPress has another tab start a scenario just before the page's own request arrives.
func (b *browser) checkLostPress(otherTab string) {
	b.serve(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			b.demo(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, otherTab, nil))
		}
		b.demo(w, r)
	})
	b.do(chromedp.KeyEvent(kb.Enter))
	b.until(`document.querySelector("#writes .refusal").innerText === "Your press started nothing: “Stampede” was already running."`)
}

// checkStates stands in for a demo that is restarted, suspended and ended.
func (b *browser) checkStates(state lab.State) {
	state.Running, state.Scenarios[0].About = "hot", "Another mode."
	state.Scenarios[0].Result = &lab.Result{Comparisons: []lab.Comparison{
		{Everwarm: lab.Score{Reads: 1200, FailedReads: 1100}, Aside: lab.Score{Value: 4000, LowerBound: true}},
	}}
	state.Samples[len(state.Samples)-1].Everwarm = lab.Figures{Failed: 7, P99: 2001}
	restarted := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/demo/state" {
			b.demo(w, r)
			return
		}
		_ = json.NewEncoder(w).Encode(struct { // It fails only if the browser has left.
			lab.State
			Servers []string `json:"servers"`
		}{state, []string{}})
	}
	suspended := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	ended := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

	// The next press is on a button that is dimmed, since a scenario is running. Its request fails.
	var pressed atomic.Bool
	b.serve(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			pressed.Store(true)
			ended(w, r)
		}
		restarted(w, r)
	})
	b.until(`document.querySelector("#hot.running") && document.activeElement.ariaDisabled === "true"`)
	b.do(chromedp.KeyEvent(kb.Enter))
	sandboxtest.Eventually(b.t, "a press of the button that has the focus", pressed.Load)
	b.until(`document.querySelector("#writes .refusal").innerText === ""`)

	for _, gone := range []http.HandlerFunc{suspended, ended} {
		b.serve(restarted)
		b.until(`document.getElementById("notice").hidden &&
			["Another mode.", "everwarm failed 1,100 of 1,200 reads", "Over 4,000", "Measuring…", "7/s fail", "Over 2 s"].every((text) => document.body.innerText.includes(text))`)
		b.serve(gone)
		b.until(`(() => {
			scrollTo(0, document.body.scrollHeight);
			const { top, height } = document.getElementById("notice").getBoundingClientRect();
			return height > 0 && top >= 0 && document.elementFromPoint(160, top + height / 2).closest("#notice") !== null;
		})()`)
		b.until(`!/Measuring|Served from| ago/.test(document.body.innerText) && !document.querySelector(".running, .node, aside li") &&
			[...document.querySelectorAll(".now b")].every((figure) => figure.textContent === "–")`)
	}
	b.until(`document.querySelectorAll(".scenario button[aria-disabled=true]").length === 7`)
}

func (b *browser) serve(handler http.HandlerFunc) { b.handler.Store(&handler) }

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, steps...))
}

func (b *browser) until(condition string) {
	b.t.Helper()
	if _, err := chromedp.Run(b.ctx, chromedp.Poll[bool](condition, chromedp.WithPollingInterval(100*time.Millisecond))); err != nil {
		text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
		b.t.Fatalf("waiting for %s: %v\nThe page says:\n%s", condition, err, text)
	}
}

func openBrowser(t *testing.T) (context.Context, func()) {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(findBrowser(t)),
		chromedp.DisableGPU, chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	for _, flag := range []string{"disable-background-networking", "disable-component-update", "disable-sync", "no-first-run", "disable-quic"} {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, expire := context.WithTimeout(t.Context(), 2*time.Minute)
	ctx, kill := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	return ctx, func() {
		closeTab()
		kill()
		expire()
	}
}

func findBrowser(t *testing.T) string {
	for _, name := range []string{
		"chromium", "chromium-browser", "google-chrome",
		"/Applications/Chromium.app/Contents/MacOS/Chromium",
		"/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
	} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatal("the page's test needs Chromium or Google Chrome; `make test` installs Chromium")
	return ""
}
