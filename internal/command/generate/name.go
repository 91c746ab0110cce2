package generate

import (
	"fmt"
	"go/token"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const initialisms = "ACL API ASCII CPU CSS CSV DNS GUID HTML HTTP HTTPS ID IP JSON SKU SQL SSH TCP TLS TTL UDP UI UID URI URL UTC UUID XML"

// exported turns any name into an exported identifier without underscores: user_ids becomes UserIDs, and 2fa becomes X2fa.
func exported(name string) string {
	name = regexp.MustCompile(`(\p{Ll})(\p{Lu})`).ReplaceAllString(name, "$1 $2")
	identifier := ""
	for word := range strings.FieldsFuncSeq(name, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		identifier += capitalized(word)
	}
	if !token.IsExported(identifier) {
		return "X" + identifier
	}
	return identifier
}

func capitalized(word string) string {
	known, upper := strings.Fields(initialisms), strings.ToUpper(word)
	if slices.Contains(known, upper) {
		return upper
	}
	if singular := strings.TrimSuffix(upper, "S"); slices.Contains(known, singular) {
		return singular + "s"
	}
	first, size := utf8.DecodeRuneInString(word)
	rest := word[size:]
	if word == upper {
		rest = strings.ToLower(rest)
	}
	return string(unicode.ToUpper(first)) + rest
}

// namespace holds the identifiers that a package or a struct has declared.
type namespace map[string]bool

// claim declares some forms of a name, such as "New%sReader", and returns the name. If one of them
// is taken, the name gets a suffix such as _2, which exported never makes and so no later name needs.
func (n namespace) claim(name string, forms ...string) string {
	free := name
	isTaken := func(form string) bool { return n[fmt.Sprintf(form, free)] }
	for i := 2; slices.ContainsFunc(forms, isTaken); i++ {
		free = fmt.Sprint(name, "_", i)
	}
	for _, form := range forms {
		n[fmt.Sprintf(form, free)] = true
	}
	return free
}
