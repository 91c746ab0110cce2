package main

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
)

// A trace is a sequence of references to ids. The ids are numbered from 0, in order of first appearance.
type trace []int64

// ids returns the number of distinct ids.
func (tr trace) ids() (n int) {
	for _, id := range tr {
		n = max(n, int(id)+1)
	}
	return n
}

// generateTrace returns the same n references each time, in the shape of a transactional database's traffic.
// Of 200,000, about 70,800 are to a new id, and the 1,000 most popular ids get a third.
// A repeated id was last seen within 1,000 references in two cases out of five.
func generateTrace(n int) trace {
	const (
		newAtStart, newAtEnd = 0.47, 0.238 // the share of references that are to a new id
		popularShare         = 0.27        // the share of the others that go to the popular ids
		popularIDs           = 1000
		popularSkew          = 1.7
		medianGap, gapSpread = 4500, 2.6 // of the log-normal distance to the reference that is repeated
	)
	random := rand.New(rand.NewPCG(1, 2))
	tr, ids := make(trace, n), int64(0)
	for i := range tr {
		switch {
		case i == 0 || random.Float64() < newAtStart+(newAtEnd-newAtStart)*float64(i)/float64(n):
			tr[i] = ids
			ids++
		case random.Float64() < popularShare:
			tr[i] = int64(math.Pow(random.Float64(), popularSkew)*popularIDs) % ids
		default:
			gap := int(medianGap * math.Exp(gapSpread*random.NormFloat64()))
			tr[i] = tr[i-1-gap%i]
		}
	}
	return tr
}

// readTrace returns up to n references from a file in which the first number of
// each line is an id. A file whose name ends in .gz is decompressed.
func readTrace(path string, n int) (trace, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var text io.Reader = file
	if strings.HasSuffix(path, ".gz") {
		if text, err = gzip.NewReader(file); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	var tr trace
	renumbered := map[uint64]int64{}
	lines := bufio.NewScanner(text)
	for line := 1; len(tr) < n && lines.Scan(); line++ {
		fields := strings.Fields(strings.ReplaceAll(lines.Text(), ",", " "))
		if len(fields) == 0 {
			continue
		}
		id, err := strconv.ParseUint(fields[0], 10, 64)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: the line does not start with an id: %w", path, line, err)
		}
		if _, seen := renumbered[id]; !seen {
			renumbered[id] = int64(len(renumbered))
		}
		tr = append(tr, renumbered[id])
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(tr) == 0 {
		return nil, fmt.Errorf("%s holds no references", path)
	}
	return tr, nil
}
