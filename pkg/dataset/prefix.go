package dataset

import "regexp"

// CheckPrefix returns a *SettingError unless prefix can stand, as it is, before
// every Redis key, channel and queue name.
func CheckPrefix(prefix string) error {
	if !regexp.MustCompile(`^[A-Za-z0-9_.:-]{0,64}$`).MatchString(prefix) {
		return refuse("Prefix", "%q is not up to 64 letters, digits and _ . : -", prefix)
	}
	return nil
}
