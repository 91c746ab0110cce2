package idfile_test

import (
	"strings"
	"testing"
)

func TestDaysAsSpreadsheetsSaveThem(t *testing.T) {
	for _, input := range []string{
		"31.01.2027\n01.02.2027", "31. 1. 2027\n1. 2. 2027", "31/01/2027\n01/02/2027", "1/31/2027\n2/1/2027", "2027/01/31\n2027/2/1",
		"31 Jan 2027\n1 Feb 2027", "31-JAN-2027\n01-FEB-2027", "\"Sunday, January 31, 2027\"\n2027-02-01", "20270131\n20270201",
		"2027-01-31 00:00:00\n2027-02-01T00:00:00.000Z", "1/31/2027 12:00:00 AM\n2/1/2027 0:00",
	} {
		for _, header := range []string{"", "Day\n", "Sold on\n"} {
			ids, err := example{key: "day:date", input: header + input}.read()
			if got := strings.Join(ids, "|"); err != nil || got != "2027-01-31|2027-02-01" {
				t.Errorf("%q gave %s, %v", header+input, got, err)
			}
		}
	}
}

func TestTheWholeFileDecidesTheOrderOfDayAndMonth(t *testing.T) {
	for input, want := range map[string]string{
		"1;02/01/2027\n2;2027-03-04\n3;01/31/2027": "1/2027-02-01|2/2027-03-04|3/2027-01-31",
		"1;02/01/2027\n2;2027-03-04\n3;31/01/2027": "1/2027-01-02|2/2027-03-04|3/2027-01-31",
		"1;02/02/2027":                "1/2027-02-02",
		"1;02/02/2027\n2;02/01/2027":  "line 3: this could be 2/2027-01-02 or 2/2027-02-01, and no row",
		"1;2027-01-31\n2;02.01.2027":  "line 3: this could be",
		"1;31/01/2027\n2;01/31/2027":  "line 3: the day and the month are in another order than on line 2",
		"1;31/01/2027\n2;31/02/2027":  `line 3: bad key: "31/02/2027" is not a date`,
		"1;46418":                     `line 2: bad key: "46418" is a spreadsheet's number for a day`,
		"1;31.01.27":                  `line 2: bad key: "31.01.27" has a year of two digits`,
		"1;2027-01-31 10:00":          `line 2: bad key: "2027-01-31 10:00" is not a date`,
		"1;2027-01-31T00:00:00+01:00": `line 2: bad key: "2027-01-31T00:00:00+01:00" is not a date`,
	} {
		ids, err := example{key: "game:int day:date", input: "game;day\n" + input}.read()
		if strings.Join(ids, "|") != want && (err == nil || !strings.HasPrefix(err.Error(), want)) {
			t.Errorf("%q gave %q, %v", input, ids, err)
		}
	}
}
