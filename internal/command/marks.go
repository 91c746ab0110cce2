package command

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/report"
)

// markStatus is the whole fleet's marks of a dataset for one cause, in the last report.MarksWindow minutes.
type markStatus struct {
	Table  string        `json:"table"`
	Whole  bool          `json:"whole"`
	Reason report.Reason `json:"reason"`
	Count  int64         `json:"count"`
}

// countByHand counts a command's marks, and sends them at once, since a command has no heartbeat.
func countByHand(ctx context.Context, data *engine.Dataset, reason report.Reason, n int) {
	data.Reporter.CountMarks("", reason, n)
	data.Process.Traffic.Send(ctx)
}

func (a *app) lookAtMarks(ctx context.Context, name string) ([]markStatus, error) {
	counts, err := a.process.Traffic.Marks(ctx, name)
	marks := make([]markStatus, len(counts))
	for i, c := range counts {
		marks[i] = markStatus{c.Table, c.Reason.Whole(), c.Reason, c.Count}
	}
	return marks, err
}

// writeMarks writes a table of all the marks, if there are any.
func writeMarks(w io.Writer, statuses []datasetStatus) {
	if !slices.ContainsFunc(statuses, func(s datasetStatus) bool { return len(s.Marks) > 0 }) {
		return
	}
	fmt.Fprintf(w, "\nMarks in the last %d minutes:\nDATASET\tTABLE\tMARKED\tREASON\n", report.MarksWindow)
	for _, s := range statuses {
		for _, m := range s.Marks {
			fmt.Fprintf(w, "%s\t%s\n", s.Dataset, m.cells())
		}
	}
}

// cells returns the table's cells, with tabs between them.
func (m markStatus) cells() string {
	table, marked, reason := "-", counted(int(m.Count), "key"), m.Reason
	if m.Table != "" {
		table = shownName(m.Table)
	}
	switch m.Reason {
	case report.ByKey:
		reason = "commit"
	case report.KeyByHand:
		reason = report.ByHand
	default:
		marked = "whole, " + counted(int(m.Count), "time")
	}
	return fmt.Sprintf("%s\t%s\t%s", table, marked, reason)
}
