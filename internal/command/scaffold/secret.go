package scaffold

import (
	"regexp"
	"strings"
)

// looksSecret guesses from a column's name and type whether it holds a credential. A wrong yes costs the user
// one edit, and a wrong no would put the secret in Redis and before the gateway's clients.
func (c Column) looksSecret() bool {
	const (
		digits = `(^|_)(t?otp|pin|cvv|cvc|ssn|passcode|card_number)(_|$)`
		text   = `passw(or)?d|passphrase|credential|(secret|token)s?(hash|_|$)|(^|_)(pass|pwd?|pwhash|salt|jwt|encrypted|ciphertext)(_|$)|` +
			`(api|private|secret|access|auth|encryption|signing|session|reset|activation|license)_?keys?(_|$)|(^|_)key_(hash|digest)|` +
			`(recovery|backup|reset|verification|security)_codes?(_|$)`
	)
	words := partName(c.Name)
	switch {
	case strings.ContainsAny(c.Category, "BDT"): // such as has_password and token_expires_at
		return false
	case c.Category == "N": // such as token_count
		return regexp.MustCompile(digits).MatchString(words)
	}
	return regexp.MustCompile(digits + "|" + text).MatchString(words)
}
