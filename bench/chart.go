package main

import (
	"bytes"
	"fmt"
	"html"
	"slices"
)

// drawChart returns an SVG with a bar for each ratio to a peer or floor in which more
// is better. It paints its own background, so it reads the same on light and dark pages.
func drawChart(results []result) []byte {
	const width, left, span, top, step = 860, 330, 450, 62, 42
	type bar struct {
		title string
		verdict
	}
	var bars []bar
	longest := 1.0
	for _, r := range results {
		for _, v := range r.verdicts() {
			if !v.atMost && slices.ContainsFunc(r.contestants, func(c contestant) bool { return c.name == v.against && c.role != ours }) {
				bars, longest = append(bars, bar{r.title, v}), max(longest, median(v.samples), v.bound)
			}
		}
	}
	x := func(ratio float64) float64 { return left + span*ratio/longest }
	height := top + step*len(bars) + 10

	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>How many times as fast everwarm is</title>
<rect width="100%%" height="100%%" rx="8" fill="#f6f8fa"/>
<text x="16" y="26" font-size="16" font-weight="bold">How many times as fast everwarm is</text>
<text x="16" y="45" fill="#59636e">The dashed line is equal speed. A black mark is the target; an orange bar falls short of it.</text>
`, width, height)
	for i, b := range bars {
		y, ratio, colour := top+step*i, median(b.samples), "#d9730d"
		if b.met() {
			colour = "#2f81f7"
		}
		fmt.Fprintf(&svg, `<g transform="translate(0 %d)">
<text x="16" y="14">%s</text>
<text x="16" y="29" font-size="11" fill="#59636e">%s against %s</text>
<rect x="%d" y="6" width="%.1f" height="22" fill="%s"/>
<path d="M%.1f 2v30" stroke="#1f2328" stroke-width="2"/>
<text x="%.1f" y="22" font-weight="bold">%sx</text>
</g>
`, y, html.EscapeString(b.title), html.EscapeString(b.of), html.EscapeString(b.against),
			left, x(ratio)-left, colour, x(b.bound), x(max(ratio, b.bound))+8, number(ratio))
	}
	fmt.Fprintf(&svg, `<path d="M%.1f %dV%d" stroke="#59636e" stroke-dasharray="3"/>`+"\n</svg>\n", x(1), top, height-10)
	return svg.Bytes()
}
