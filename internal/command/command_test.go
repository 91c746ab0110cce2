package command_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/pkg/dataset"
)

func TestMisuseIsRefusedWithItsCause(t *testing.T) {
	s := newSite(t, sku+"  total:\n    query: select count(*) from skus\n  unlisted:\n    key: {id: int}\n    query: select key.id\n")
	for line, cause := range map[string]string{
		"refrsh":                                 "Did you mean this? refresh",
		"get":                                    "name a dataset hint: see `refresher get --help`",
		"get sku":                                "no id is given",
		"get skus 1":                             `no dataset "skus" hint: the datasets are sku, total, unlisted`,
		"get sku 1 abc":                          `"abc" is not a 64-bit integer hint: the key of sku is (id int)`,
		"get total 1":                            "takes no id",
		"inspect sku 1 2":                        "at most 2",
		"refresh sku":                            "use --file FILE or --all",
		"refresh sku 1 --all":                    "only one of",
		"refresh sku 1 --column id":              "no effect without --file",
		"refresh sku 1 --timeout -1s":            "negative",
		"refresh sku --file missing.csv":         "missing.csv: no such file",
		"refresh unlisted --all --wait":          "needs the keys setting",
		"invalidate sku --wait":                  "unknown flag: --wait",
		"verify sku --all --sample 5":            "--sample",
		"bloom":                                  "needs a command",
		"bloom rebuild sku":                      "has no Bloom filter",
		"feed instal":                            `unknown command "instal"`,
		"completion nosuch":                      `unknown command "nosuch"`,
		"help nosuch":                            `unknown command "nosuch"`,
		"help feed nosuch":                       `unknown command "nosuch"`,
		"get sku -5":                             "hint: put -- before a negative id",
		"refresh sku " + s.write("ids.csv", "1"): "put --file before it",
		"feed install":                           "nothing to install",
		"run --log-format xml":                   "text or json",
		"run --log-level loud":                   "--log-level",
		"status -c missing.yaml":                 "hint: name the configuration file with -c FILE",
		"status nothing --json":                  `{"error":"there is no dataset \"nothing\"","hint":"the datasets are`,
		"status -c " + s.write("x", "a:"):        "x:1:",
	} {
		s.run(line).prints(2).exits(2, cause)
	}
	s.withoutDatabase().run("verify sku").exits(2, "EVERWARM_TEST_UNSET", "this command needs the database")

	s.goDatasets = []dataset.Source{goDataset("sku", func(id int64) int64 { return id })}
	s.run("status").exits(2, `"sku" is defined twice`)
}

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	s := newSite(t, sku)
	s.run("--help").exits(0, "Exit codes:", "3 get: an id does not exist")
	s.run("help feed sql").exits(0, "refresher feed sql >")
	for _, command := range []string{
		"generate", "run", "check", "get", "refresh", "invalidate", "inspect", "status", "hot", "verify", "bloom rebuild", "feed install", "feed uninstall", "feed sql",
	} {
		help := s.run(command+" --help").exits(0, "--config").stdout
		if !regexp.MustCompile(`Examples:\n.*refresher `+command).MatchString(help) || strings.Contains(help, "--json") == (command == "run") {
			t.Errorf("%s needs an example, and --json if it prints:\n%s", command, help)
		}
	}
}

func TestCompletionOffersDatasets(t *testing.T) {
	s := newSite(t, sku).withoutDatabase()
	s.goDatasets = []dataset.Source{goDataset("square", func(id int64) int64 { return id * id })}
	s.run("__complete bloom rebuild s").prints(0, "sku", "square", ":4")
	s.run("__complete get sku 1").prints(0, ":4")
	s.run("completion bash").exits(0, "__start_refresher")
}

func TestGoDatasetsStandBesideTheFiles(t *testing.T) {
	s := newSite(t, sku)
	s.goDatasets = []dataset.Source{goDataset("square", func(id int64) int64 { return id * id })}
	s.serve()
	s.run("get square 12 -- -3").prints(0, "144", "9")
	s.run("refresh square 12 --wait").exits(0, "1 unchanged")
	s.awaitNoJobs("square")
	s.withoutDatabase().run("verify square").exits(0, "2 same")
	s.run("invalidate square 12").exits(0)
	s.run("inspect square 12").exits(0, "missing")
	s.run("status").exits(0, "sku 1", "square 1")
	s.run("check").exits(0, "2 datasets")
}
