package gateway

import "strings"

// asksForLatest reports whether the lines of a request's Cache-Control have no-cache or max-age=0.
func asksForLatest(lines []string) bool {
	for _, rest := range lines {
		for rest != "" {
			var directive string
			directive, rest = cutDirective(rest)
			name, value, _ := strings.Cut(directive, "=")
			name, value = strings.TrimSpace(name), strings.Trim(value, " \t\"")
			isZero := value != "" && strings.Trim(value, "0") == ""
			if strings.EqualFold(name, "no-cache") || (strings.EqualFold(name, "max-age") && isZero) {
				return true
			}
		}
	}
	return false
}

// cutDirective cuts a list at its first comma that is not in a quoted string.
func cutDirective(list string) (first, rest string) {
	quoted := false
	for i := 0; i < len(list); i++ {
		switch c := list[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\' && quoted:
			i++
		case c == ',' && !quoted:
			return list[:i], list[i+1:]
		}
	}
	return list, ""
}
