package main

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// checkPage clicks a scenario in headless Chromium, and checks what the page then shows.
func checkPage(p *process) {
	t := p.t
	ctx, closeBrowser := openBrowser(t)
	defer closeBrowser()
	until := func(condition string) {
		t.Helper()
		if _, err := chromedp.Run(ctx, chromedp.Poll[bool](condition, chromedp.WithPollingInterval(100*time.Millisecond))); err != nil {
			t.Fatalf("waiting for %s: %v", condition, err)
		}
	}

	must(t, chromedp.Do(ctx, chromedp.EmulateViewport(1400, 1000), chromedp.Navigate(p.url), chromedp.Click(chromedp.CSS("#edit button"))))
	until(`!document.querySelector("#edit .result").hidden`)
	line, err := chromedp.Run(ctx, chromedp.Text(chromedp.CSS("#edit .line")))
	if err != nil || !strings.HasPrefix(line, "everwarm served the new price") {
		t.Errorf("the result is %q: %v", line, err)
	}
	until(`document.querySelectorAll(".scenario button:enabled").length === 6`)
	until(`document.querySelectorAll("#leaderboard li").length === 8 && document.querySelectorAll("#feed li").length === 7`)
	until(`document.querySelectorAll(".node").length === 1 && document.getElementById("notice").hidden`)
	// Each of the four charts has pixels in everwarm's colour.
	until(`[...document.querySelectorAll("canvas")].filter((canvas) => {
		const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
		return new Uint32Array(pixels.buffer).includes(0xff3ea2ff);
	}).length === 4`)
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
