// Package command is the body of the refresher command: its flags, output and exit
// codes. Its subfolders hold the parts that only the command uses.
package command

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"regexp"
	"runtime/debug"
	"syscall"
	_ "time/tzdata" // schedules name zones, and a scratch image has none

	"github.com/go-logr/logr"
	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel"

	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Main runs the command line and exits, as cli.Main documents.
func Main(version string, datasets []dataset.Source) {
	abortOnCrash()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	// A command that ends reports Redis's failure as its own error.
	redis.SetLogger(redisLog{slog.New(slog.DiscardHandler)})
	a := &app{invocation: invocation{version: version, stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, sources: datasets}}
	a.hangups = func() <-chan os.Signal {
		hangups := make(chan os.Signal, 1)
		signal.Notify(hangups, syscall.SIGHUP)
		return hangups
	}
	a.shareLog = func(log *slog.Logger) {
		slog.SetDefault(log)
		otel.SetLogger(logr.FromSlogHandler(otelLog{log.Handler()}))
		redis.SetLogger(redisLog{report.Quiet(log)})
	}
	a.limitMemory = func(bytes int64) {
		if os.Getenv("GOMEMLIMIT") == "" {
			debug.SetMemoryLimit(bytes)
		}
	}
	os.Exit(a.execute(ctx, os.Args[1:]))
}

func (a *app) execute(ctx context.Context, args []string) int {
	defer a.close()
	root := a.rootCommand()
	root.SetArgs(append([]string{}, args...)) // cobra takes nil for os.Args
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	addBuiltins(root) // after SetOut: completion keeps the writer that it finds
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !a.began {
		hint := "see `" + cmd.CommandPath() + " --help`"
		if regexp.MustCompile(`^unknown shorthand flag: '\d'`).MatchString(err.Error()) {
			hint = "put -- before a negative id, and any flags before the --"
		}
		err = misuse(err, hint)
	}
	return a.report(ctx, err)
}

func (a *app) rootCommand() *cobra.Command {
	if info, ok := debug.ReadBuildInfo(); ok {
		a.version = cmp.Or(a.version, info.Main.Version)
	}
	root := &cobra.Command{
		Use:     "refresher",
		Short:   "Keep an everwarm cache fresh, and operate it",
		Long:    "Keep an everwarm cache fresh, and operate it.\n\n" + exitCodes,
		Version: cmp.Or(a.version, "(devel)"),
		Example: `  refresher check
  refresher run
  refresher get sku 1001
  refresher refresh sku --file ids.csv --wait`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringVarP(&a.path, "config", "c", "everwarm.yaml", "the YAML `file`")
	_ = root.MarkPersistentFlagFilename("config", "yaml", "yml") // the flag exists
	// Until it knows these flags, cobra takes the word after one for its value.
	root.InitDefaultHelpFlag()
	root.InitDefaultVersionFlag()
	root.AddCommand(
		a.initCommand(), a.generateCommand(), a.runCommand(), a.gatewayCommand(), a.checkCommand(),
		a.getCommand(), a.refreshCommand(), a.invalidateCommand(), a.inspectCommand(),
		a.statusCommand(), a.hotCommand(), a.verifyCommand(), a.bloomCommand(), a.feedCommand(),
	)
	return root
}

// action makes a command load its file and then call work. Any error from before that
// counts as a wrong command line.
func (a *app) action(cmd *cobra.Command, work func(ctx context.Context, args []string) error) *cobra.Command {
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a.began = true
		if err := a.load(); err != nil {
			return err
		}
		return work(cmd.Context(), args)
	}
	return cmd
}

// printing is like action, and also gives the command the flag --json.
func (a *app) printing(cmd *cobra.Command, work func(ctx context.Context, args []string) error) *cobra.Command {
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return a.action(cmd, work)
}

// group returns a command that only holds others. Left to cobra, it would answer a wrong one with help and success.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use + " COMMAND", Short: short, Args: cobra.NoArgs, DisableFlagsInUseLine: true}
	cmd.RunE = needsCommand
	cmd.AddCommand(commands...)
	return cmd
}

func needsCommand(cmd *cobra.Command, _ []string) error {
	return fmt.Errorf("%s needs a command", cmd.Name())
}

// addBuiltins adds cobra's help and completion commands, and makes them refuse a word that they do not know.
func addBuiltins(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "completion":
			cmd.RunE = needsCommand
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				topic, rest, err := root.Find(args)
				return cmp.Or(err, cobra.NoArgs(topic, rest))
			}
		}
	}
}

// completeDataset offers the datasets' names for a command's first argument.
func (a *app) completeDataset(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 || a.load() != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.names(), cobra.ShellCompDirectiveNoFileComp
}

// redisLog sends go-redis's messages to slog.
type redisLog struct{ log *slog.Logger }

func (l redisLog) Printf(ctx context.Context, format string, args ...any) {
	l.log.WarnContext(ctx, "the Redis client reports", "detail", fmt.Sprintf(format, args...))
}
