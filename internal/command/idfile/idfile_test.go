package idfile_test

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/command/idfile"
)

const someUUID = "0b1e7c52-9d3a-4f6e-8a21-5c4d3e2f1a0b"

// key makes a key from text such as "region:text lang:text".
func key(shape string) cachekey.Shape {
	var k cachekey.Shape
	for part := range strings.FieldsSeq(shape) {
		name, partType, _ := strings.Cut(part, ":")
		k = append(k, cachekey.Part{Name: name, Type: cachekey.PartType(partType)})
	}
	return k
}

type example struct{ name, key, columns, input, want string }

func (e example) read() ([]string, error) {
	return idfile.Read(strings.NewReader(e.input), key(e.key), strings.Fields(e.columns))
}

func accepted() []example {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("name\tcode\r\nx\tgrün\r\n")
	return []example{
		{"plain", "id:int", "", "3\n1\n2", "3|1|2"},
		{"empty", "id:int", "", "\n \n", ""},
		{"header alone", "id:int", "", "id,name\n", ""},
		{"canonical and once", "id:int", "", "007\n+8\n7\n-0\n", "7|8|0"},
		{"BOM, CRLF and blank rows", "id:int", "", "\ufeffid\r\n\r\n1\r\n,,\r\n2\r\n", "1|2"},
		{"floats", "id:int", "", "1.0\n-2.00\n\"3,0\"\n1\n", "1|-2|3"},
		{"floats among columns", "a:int b:text", "", "a;b\n1,0;1.0\n", "1/1.0"},
		{"thousands", "id:int", "", "id\n\"1,234\"\n-1.000.000\n7\u00a0000\n12'345\n", "1234|-1000000|7000|12345"},
		{"CR", "code:text", "", "code\ra\rb\r", "a|b"},
		{"UTF-16", "code:text", "", utf16, "grün"},
		{"quotes and spaces", "id:int", "", " \"1\" \n\" 2 \"\n\u00a03\t\n", "1|2|3"},
		{"another header", "id:int", "", "Price list, May 2026\n\nSKU number\n1\n2\n", "1|2"},
		{"titles", "game_id:int", "", "Report 2026;;\nBy, on;;\n\nname;Game ID;price\na,b;1;2,5\nc;2;3\n", "1|2"},
		{"declared delimiter", "id:int", "", "sep=|\r\nname|id\r\na,b|5\r\n", "5"},
		{"declared, no header", "id:int", "1", "sep=,\n1,234\n", "1"},
		{"tabs and empty cells", "id:int", "", "a\tb\tid\n\t\t4\n12\" pizza\t\t5\n", "4|5"},
		{"spaces around quotes among columns", "code:text", "", "a, code ,b\n\"\" , \"x, \"\"y\"\" ,z\" , \"1\n2\" \n", `x, "y" ,z`},
		{"a bare quote in an id", "code:text", "", "code,note\n12\",\"a\n\"\"\"\n14\",b\n", `12"|14"`},
		{"a cell of several lines", "id:int", "", "note,id\n\"a\n9,\"\"b\"\"\",1\nc,2\n", "1|2"},
		{"trailing delimiters", "id:int", "", "id,name\n1,a,\n2,b,\n", "1|2"},
		{"one column among empty ones", "id:int", "", ";1;\n;2;;\n", "1|2"},
		{"short rows", "id:int", "", "id,name\n1\n2,b\n", "1|2"},
		{"column by name", "id:int", "parent-id", "id,Parent ID\n1,2\n", "2"},
		{"column by number", "id:int", "2", "id,parent\n1,2\n", "2"},
		{"column by number under another header", "id:int", "1", "sku;q1\n1;200\n", "1"},
		{"column by number, no header", "id:int", "2", "a,1\nb,2\n", "1|2"},
		{"UUIDs", "id:uuid", "", "User\n" + strings.ToUpper(someUUID) + "\n{" + someUUID + "}\n", someUUID},
		{"an unnamed part", ":int", "", "name,ID\na,1\n", "1"},
		{"text stays text", "code:text", "", "007\n1e5\na/b\n\"x,y\"\nNULL\n", "007|1e5|a%2Fb|x,y|NULL"},
		{"text equal to its header", "code:text", "", "code\ncode\na;b\n", "code|a;b"},
		{"text under a title", "code:text", "", "Report\nname,code\nx,a\n", "a"},
		{"text under a title, header named", "code:text", "code", "Report\ncode\na\n", "a"},
		{"text declared to have no header", "code:text", "1", "New York\nParis\nRome\n", "New York|Paris|Rome"},
		{"composite in columns", "region:text lang:text", "", "Lang,x,Region\nde,1,eu\na/b,2,us\n", "eu/de|us/a%2Fb"},
		{"composite by numbers", "a:int b:int", "2 1", "1,234\n", "234/1"},
		{"composite per line", "region:text lang:text", "", "eu/de\nus / en\n", "eu/de|us/en"},
		{"composite per line with header", "region:text lang:text", "", "region/lang\neu/de\n", "eu/de"},
		{"composite in one named column", "region:text n:int", "feed", "x,feed\n1,eu/007\n", "eu/7"},
	}
}

func refused() []example {
	return []example{
		{"scientific", "id:int", "", "id\n1\n1.23457E+11\n", "line 3: \"1.23457E+11\" is in scientific notation"},
		{"scientific first", "id:int", "", "1.23457E+11\n1\n", "line 1: \"1.23457E+11\" is in scientific notation"},
		{"scientific with a comma", "id:int", "", "1\n1,23457E+11\n", "line 2: \"1,23457E+11\" is in scientific notation"},
		{"scientific text", "ean:text", "", "ean;n\n4,00638E+12;1\n", "line 2: \"4,00638E+12\" is in scientific notation"},
		{"no column named like the key", "id:int", "", "sku,qty\n1,2\n", "line 1: \"sku,qty\" has several columns, and no header names id"},
		{"two columns, one empty", "id:int", "", "sku,qty\n,2\n", "line 1: \"sku,qty\" has several columns"},
		{"thousands", "id:int", "", "999\n1,234\n", "line 2: \"1,234\" has several columns"},
		{"thousands under a header", "id:int", "", "id\n1,234\n", "line 2: \"1,234\" has 2 columns, not 1"},
		{"thousands among columns", "id:int", "", "id,note\n5,\n1,234,\n", "line 3: \"1,234,\" has 3 columns, not 2"},
		{"thousands by number", "id:int", "1", "1,234\n5,678\n", "line 1: \"1,234\" could be one number or several columns"},
		{"thousands under another header", "id:int", "1", "SKU\n1,234\n", "line 2: \"1,234\" has 2 columns, not 1"},
		{"thousands far down", "id:int", "", strings.Repeat("1\n", 50000) + "1,234\n", "line 50001: \"1,234\" has 2 columns"},
		{"a thousand or one", "id:int", "", "\"1,000\"\n", "without separators"},
		{"two kinds of separator", "id:int", "", "\"1,234.567\"\n", "without separators"},
		{"decimals", "id:int", "", "1.000\n", "line 1: bad key"},
		{"a fraction", "id:int", "", "1.0\n2.5\n", "line 2: bad key"},
		{"a float that may be rounded", "id:int", "", "9007199254740992.0\n", "line 1: bad key"},
		{"a mistyped first id", "id:int", "", "l001\n1002\n", "line 1: bad key"},
		{"a mistyped first UUID", "id:uuid", "", someUUID[1:] + "\n" + someUUID, "line 1: bad key"},
		{"words alone", "id:int", "", "abc\n", "line 1: bad key"},
		{"a footer", "id:int", "", "id\n1\nTotal\n", "line 3: bad key"},
		{"a footer under text", "code:text", "", "code,n\na,1\n(1 row)\n", "line 3: \"(1 row)\" has 1 column"},
		{"a total under text", "code:text", "", "code,n\na,1\nTotal,1\n", "line 3: \"Total\" could be a total or an id"},
		{"an empty id", "id:int", "", "id,name\n1,a\n,b\n", "line 3: column 1 is empty"},
		{"ids above the header", "id:int", "id", "1\nid\n2\n", "line 1: this could be an id"},
		{"text above the header", "code:text", "", "a\ncode\nb\n", "line 1: this could be a title or an id"},
		{"text under an unknown header", "code:text", "", "Article\nA-1\nB-2\n", "line 1: \"Article\" could be a heading or an id"},
		{"text under a title alone", "code:text", "", "Codes for May\n\nab\ncd\n", "could be a heading or an id"},
		{"text by number under an unknown header", "code:text", "1", "sku,n\na,1\nb,2\n", "could be a heading or an id"},
		{"a title named like the key", "code:text", "", "Code,\nname,code\nx,a\n", "line 1: this or line 2 could be the header"},
		{"a name twice", "id:int", "", "id,ID\n1,2\n", "line 1: two columns are named"},
		{"two delimiters", "id:int", "1", "1,5;2\n", "sep=;"},
		{"a missing column", "id:int", "sku", "id,name\n1,a\n", "line 1: no header has the columns [\"sku\"]"},
		{"an open quote", "id:int", "", "id,name\n1,\"a\n2,b\n", "line 2: a quote is never closed"},
		{"an open quote above a long file", "id:int", "", "1\n\"2\n" + strings.Repeat(someUUID+"\n", 30000) + "\"\n", "line 2: a quote is never closed"},
		{"an open quote first", "id:int", "", "\"1\n2\n", "line 1: a quote is never closed"},
		{"a stray quote", "id:int", "", "id,name\n1,\"a\n2,\"b\"\n", "line 2: \"b\\\"\" follows a closing quote"},
		{"quotes around several ids", "code:text", "", "code\n\"a\nb\"\n", "line 2: \"a\\nb\" runs over several lines"},
		{"a formula", "code:text", "", "code\n=\"007\"\n", "is a formula"},
		{"not UTF-8", "code:text", "", "code\ngr\xfcn\n", "line 2: bad key"},
		{"a workbook", "id:int", "", "PK\x03\x04\x14\x00", "not a text file"},
		{"half a composite key", "a:text b:text", "", "eu\neu/de\n", "line 1: bad key"},
		{"a long id", "code:text", "", strings.Repeat("x", 2000), "limit is 1 KB"},
		{"a long line", "id:int", "", "1\n" + strings.Repeat("1", 1<<20+1), "line 2: it is longer than the limit of 1 MB"},
		{"no key", "", "", "1\n", "holds one value"},
		{"too many columns", "id:int", "a b", "", "names 2 columns"},
		{"column zero", "id:int", "0", "", "a number from 1"},
		{"a column twice", "a:int b:int", "1 1", "", "given twice"},
		{"names and numbers", "a:int b:int", "a 2", "", "not both"},
	}
}

func TestAccepted(t *testing.T) {
	for _, e := range accepted() {
		if ids, err := e.read(); err != nil || strings.Join(ids, "|") != e.want {
			t.Errorf("%s: got %q, %v; want %q", e.name, ids, err, e.want)
		}
	}
}

func TestRefused(t *testing.T) {
	for _, e := range refused() {
		if ids, err := e.read(); ids != nil || err == nil || !strings.Contains(err.Error(), e.want) {
			t.Errorf("%s: got %.20q, %v; want the error %q", e.name, ids, err, e.want)
		}
	}
}

func TestAFailedReadGivesNoIDs(t *testing.T) {
	for _, rows := range []int{1, 50000} {
		input := io.MultiReader(strings.NewReader(strings.Repeat("1\n", rows)+"23"), iotest.ErrReader(io.ErrClosedPipe))
		if ids, err := idfile.Read(input, key("id:int"), nil); ids != nil || !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("got %q, %v", ids, err)
		}
	}
}

func TestReadsWhatACSVWriterWrites(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	words := func(alphabet string) string {
		letters := []rune(alphabet)
		text := make([]rune, random.IntN(5))
		for i := range text {
			text[i] = letters[random.IntN(len(letters))]
		}
		return string(text)
	}
	k := key("code:text")
	for round := range 200 {
		var file bytes.Buffer
		w := csv.NewWriter(&file)
		w.Comma, w.UseCRLF = rune(",;\t"[random.IntN(3)]), random.IntN(2) == 0
		column, rows := random.IntN(3), 20
		if round == 0 {
			rows = 30000 // more than one buffer and one chunk
		}
		records := [][]string{slices.Insert([]string{"a", "b"}, column, "Code")}
		var want []string
		seen := map[string]bool{}
		for range rows {
			code := "x" + words("1é,;\t\" /%") + "-suffix"
			records = append(records, slices.Insert([]string{words("a,;\t\"\n "), words("1,;\"\n")}, column, code))
			if id, _ := k.ID(code); !seen[id] {
				seen[id], want = true, append(want, id)
			}
		}
		if err := w.WriteAll(records); err != nil {
			t.Fatal(err)
		}
		if got, err := idfile.Read(iotest.HalfReader(&file), k, nil); err != nil || !slices.Equal(got, want) {
			t.Fatalf("round %d: got %d ids, %v; want %d", round, len(got), err, len(want))
		}
	}
}

func FuzzRead(f *testing.F) {
	shapes := []string{"id:int", "id:uuid", "code:text", "region:text lang:text"}
	for _, e := range append(accepted(), refused()...) {
		if len(e.input) < 200 {
			f.Add(e.input, uint8(max(0, slices.Index(shapes, e.key))), e.columns)
		}
	}
	f.Fuzz(func(t *testing.T, input string, shape uint8, columns string) {
		e := example{key: shapes[int(shape)%len(shapes)], columns: columns, input: input}
		ids, err := e.read()
		if err != nil && ids != nil {
			t.Fatalf("got ids beside %v", err)
		}
		k := key(e.key)
		for i, id := range ids {
			if again, err := k.Parse(k.Format(id)); err != nil || again != id || slices.Contains(ids[:i], id) {
				t.Fatalf("%q is repeated or not canonical: %q, %v", id, again, err)
			}
		}
		// A line that is only a number is read or refused, never skipped.
		if err == nil && e.key == "id:int" && utf8.ValidString(input) && !strings.Contains(input, `"`) && columns == "" {
			for line := range strings.SplitSeq(input, "\n") {
				if id, err := k.ID(line); err == nil && !slices.Contains(ids, id) {
					t.Fatalf("%s was dropped", line)
				}
			}
		}
	})
}

func BenchmarkMillionUUIDs(b *testing.B) {
	var file bytes.Buffer
	for i := range 1_000_000 {
		fmt.Fprintf(&file, "%08X%s\r\n", i, someUUID[8:])
	}
	for b.Loop() {
		if ids, err := idfile.Read(bytes.NewReader(file.Bytes()), key("id:uuid"), nil); len(ids) != 1_000_000 {
			b.Fatal(len(ids), err)
		}
	}
}
