package config_test

import (
	"testing"

	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/spec"
)

// A Go loader would store its own field names, which the gateway would then serve.
func TestNoGoLoaderSharesTheDefinitionOfADatasetThatIsServedOverHTTP(t *testing.T) {
	const sku = "datasets:\n  sku:\n    query: select 1\n"
	for text, want := range map[string]bool{
		sku:                        true,
		sku + "    public: true\n": false,
		sku + "gateway: {listen: 127.0.0.1:8480}\n": false,
	} {
		f, err := load(t, servers+text)
		if err != nil {
			t.Fatal(err)
		}
		inFile := f.Datasets[0].Settings
		inFile.Query = "select 1"
		if shared := fleet.DefinitionOf(&inFile) == fleet.DefinitionOf(&spec.Dataset{Def: spec.Def{Query: "select 1"}}); shared != want {
			t.Errorf("%q: a Go loader with the same query shares its definition: %t", text, shared)
		}
	}
}
