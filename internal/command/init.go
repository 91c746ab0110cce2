package command

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/command/scaffold"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
)

func (a *app) initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init TABLE...",
		Short: "Write a first everwarm.yaml from tables of the database at DATABASE_URL",
		Long: `Write a first everwarm.yaml from tables of the database at DATABASE_URL: one
watched dataset for each table, keyed by its primary key.

It changes nothing in the database, and never overwrites a file.`,
		Example: `  refresher init skus categories
  refresher init "shop.Order Lines" -c orders.yaml`,
		Args: func(_ *cobra.Command, tables []string) error {
			if len(tables) == 0 {
				return errors.New("name the tables to cache")
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, tables []string) error {
			a.began = true
			return a.initFile(cmd.Context(), tables)
		},
	}
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return cmd
}

func (a *app) initFile(ctx context.Context, names []string) error {
	if _, err := os.Lstat(a.path); err == nil {
		return misuse(fmt.Errorf("%s exists already", a.path), "write another file with -c FILE, and copy its datasets over")
	}
	tables, err := readTables(ctx, os.Getenv("DATABASE_URL"), names)
	if err != nil {
		return err
	}
	datasets := scaffold.Datasets(tables)
	var text bytes.Buffer
	if err := scaffold.Write(&text, datasets); err != nil {
		return err
	}
	if err := createFile(a.path, text.Bytes()); err != nil {
		return err
	}
	written := make([]string, len(datasets))
	for i, d := range datasets {
		written[i] = d.Name
		for _, note := range d.Notes {
			a.warn("%s: %s", d.Name, note)
		}
	}
	return a.print(struct {
		File     string   `json:"file"`
		Datasets []string `json:"datasets"`
	}{a.path, written}, func(w io.Writer) {
		fmt.Fprintf(w, "Wrote %s with %s: %s.\n", a.path, counted(len(written), "dataset"), strings.Join(written, ", "))
		a.printNextCommands(w, datasets[0])
	})
}

// readTables names every table that will not do, so that one more run is enough.
func readTables(ctx context.Context, url string, names []string) ([]scaffold.Table, error) {
	if url = strings.TrimSpace(url); url == "" {
		return nil, misuse(errors.New("the environment variable DATABASE_URL is not set"), "export DATABASE_URL=postgres://USER:PASSWORD@HOST/DATABASE")
	}
	db, err := postgres.Open(ctx, url, 1)
	if err != nil {
		return nil, misuse(err, "check DATABASE_URL")
	}
	defer db.Close()
	tables, faults := make([]scaffold.Table, len(names)), make([]error, len(names))
	for i, name := range names {
		limited, cancel := context.WithTimeout(ctx, checkTimeout)
		tables[i], faults[i] = scaffold.ReadTable(limited, db, name)
		if cancel(); errors.Is(faults[i], dataset.ErrUnavailable) {
			return nil, exitError{faults[i], exitFailed, "check DATABASE_URL"}
		}
	}
	if err := errors.Join(faults...); err != nil {
		return nil, misuse(err, "")
	}
	return tables, nil
}

// createFile fails if the file exists, and leaves no part of one behind.
func createFile(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}

func (a *app) printNextCommands(w io.Writer, first scaffold.Dataset) {
	command := "refresher"
	if path := a.path; path != "everwarm.yaml" {
		if !regexp.MustCompile(`^[\w./-]+$`).MatchString(path) {
			path = "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
		}
		command += " -c " + path
	}
	id := strings.ToUpper(strings.Join(first.Parts, "/"))
	fmt.Fprint(w, "\nNext:\n")
	if os.Getenv("REDIS_URL") == "" {
		fmt.Fprintln(w, "  export REDIS_URL=redis://localhost:6379")
	}
	fmt.Fprintf(w, `  %[1]s feed install  # adds the triggers that watch the tables
  %[1]s run &
  %[1]s get %[2]s %[3]s

To read over HTTP:
  export GATEWAY_TOKEN=$(openssl rand -hex 32)
  %[1]s gateway &
  curl -H "Authorization: Bearer $GATEWAY_TOKEN" localhost:8480/v1/%[2]s/%[3]s
`, command, first.Name, id)
}
