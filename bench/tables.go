package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

func (r *result) print(w io.Writer) {
	fmt.Fprintf(w, "\n### %s\n\n`%s`, rounds: %d, in %.0f s\n", r.title, r.name, r.rounds, r.took.Seconds())
	table := [][]string{append([]string{""}, r.figures...)}
	for _, c := range r.contestants {
		line := []string{c.name}
		if c.role == floor {
			line[0] += " (floor)"
		}
		for _, figure := range r.figures {
			line = append(line, spread(r.samples[cell{c.name, figure}], ""))
		}
		table = append(table, line)
	}
	printTable(w, table)
	if verdicts := r.verdicts(); len(verdicts) > 0 {
		printTable(w, append([][]string{verdictHeadings()}, mapped(verdicts, verdict.cells)...))
	}
}

func printSummary(w io.Writer, results []result) {
	fmt.Fprintln(w, "\n### All targets")
	table := [][]string{append([]string{"Row"}, verdictHeadings()...)}
	for _, r := range results {
		for _, v := range r.verdicts() {
			table = append(table, append([]string{r.name}, v.cells()...))
		}
	}
	printTable(w, table)
}

func verdictHeadings() []string { return []string{"Figure", "Measured", "Target", ""} }

func (v verdict) cells() []string {
	unit, side, outcome := "", "at least ", "**short**"
	if v.against != "" {
		unit = "x"
	}
	if v.atMost {
		side = "at most "
	}
	if v.met() {
		outcome = "met"
	}
	return []string{v.subject(), spread(v.samples, unit), side + number(v.bound) + unit, outcome}
}

// spread shows a median, and the range if there is one.
func spread(samples []float64, unit string) string {
	if len(samples) == 0 {
		return ""
	}
	text := number(median(samples)) + unit
	if low, high := number(slices.Min(samples)), number(slices.Max(samples)); low != high {
		text += " (" + low + " to " + high + ")"
	}
	return text
}

// number keeps three digits.
func number(x float64) string {
	x = must(strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64))
	suffix := ""
	switch size := math.Abs(x); {
	case size >= 1e6:
		x, suffix = x/1e6, "M"
	case size >= 1e3:
		x, suffix = x/1e3, "k"
	}
	return strconv.FormatFloat(x, 'f', -1, 32) + suffix
}

// printTable prints Markdown whose columns line up in a terminal too. The first line holds the headings.
func printTable(w io.Writer, table [][]string) {
	rule := make([]string, len(table[0]))
	for i := range rule {
		width := 3
		for _, line := range table {
			width = max(width, utf8.RuneCountInString(line[i]))
		}
		rule[i] = strings.Repeat("-", width)
	}
	fmt.Fprintln(w)
	for _, line := range slices.Insert(table, 1, rule) {
		for i, text := range line {
			fmt.Fprintf(w, "| %-*s ", len(rule[i]), text)
		}
		fmt.Fprintln(w, "|")
	}
}
