package command

import (
	"context"
	"fmt"

	changefeed "github.com/everwarm/everwarm/internal/feed"
)

// checkWatch checks a dataset's triggers, and says how a change to each table reaches its keys.
func (a *app) checkWatch(ctx context.Context, def definition) []finding {
	limited, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var explained, hidden []changefeed.Finding
	feed, err := a.openFeed(ctx)
	if err == nil {
		explained, err = changefeed.Explain(limited, feed, def.Dataset)
	}
	if err == nil {
		hidden, err = changefeed.HiddenTables(limited, feed, def.Dataset)
	}
	findings := []finding{verdict(def.Name+" triggers", err, "installed")}
	if err != nil {
		return findings
	}
	for _, e := range append(explained, hidden...) {
		status := severityOK
		if e.Warning {
			status = severityWarning
		}
		findings = append(findings, finding{status, def.Name + " " + e.Subject, e.Detail})
	}
	findings = append(findings, a.checkTrouble(limited, def)...)
	return append(findings, verdict(def.Name+" feed", a.checkClaim(ctx, feed, def), "no other deployment uses it"))
}

// checkKey warns if a part of a dataset's key is a list of ids.
func (a *app) checkKey(ctx context.Context, def definition) (findings []finding) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	feed, err := a.openFeed(ctx)
	if err != nil {
		return nil
	}
	advice, _ := changefeed.ListAdvice(ctx, feed, def.Dataset) // Other findings report a query or a server that fails.
	for _, e := range advice {
		findings = append(findings, finding{severityWarning, def.Name + " " + e.Subject, e.Detail})
	}
	return findings
}

// checkTrouble warns if a refresher says that it is marking the dataset as a whole.
func (a *app) checkTrouble(ctx context.Context, def definition) []finding {
	trouble, err := a.process.Named(def.Name).State.ReadTrouble(ctx)
	if err != nil || trouble == "" { // Other findings report a Redis that fails.
		return nil
	}
	return []finding{{severityWarning, def.Name + " feed", "changes mark every key for now; " + trouble}}
}

// checkStrayTriggers warns of each dataset that has triggers and no watch in the configuration.
func (a *app) checkStrayTriggers(ctx context.Context) (findings []finding) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var installed []string
	feed, err := a.openFeed(ctx)
	if err == nil {
		installed, err = feed.Installed(ctx)
	}
	if err != nil {
		return []finding{{severityWarning, "triggers", "could not look for those of removed datasets: " + err.Error()}}
	}
	for _, name := range installed {
		if def, err := a.find(name); err != nil || !def.Watched() {
			findings = append(findings, finding{severityWarning, name + " triggers", fmt.Sprintf(
				"installed, but nothing here watches that dataset; unless another refresher does, run `refresher feed uninstall %s`", name)})
		}
	}
	return findings
}

// checkUnwatchedFilter warns if the filter of a dataset without a watch could hide a row.
func (a *app) checkUnwatchedFilter(ctx context.Context, def definition) []finding {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	feed, err := a.openFeed(ctx)
	if err == nil {
		err = changefeed.CheckUnwatchedFilter(ctx, feed, def.Dataset)
	}
	if err != nil {
		return []finding{{severityWarning, def.Name + " bloom", err.Error()}}
	}
	return nil
}

// checkClaim fails if refreshers on another Redis or prefix are draining a dataset's changes.
func (a *app) checkClaim(ctx context.Context, feed *changefeed.Feed, def definition) error {
	identity, err := a.process.Member.Identity(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return feed.CheckClaim(ctx, def.Dataset, identity)
}
