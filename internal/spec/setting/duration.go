package setting

import (
	"regexp"
	"strconv"
	"time"
)

// ParseDuration is time.ParseDuration with a leading number of days, as in 1d12h.
func ParseDuration(text string) (time.Duration, error) {
	if m := regexp.MustCompile(`^(\d+(?:\.\d+)?)d(.*)$`).FindStringSubmatch(text); m != nil {
		days, _ := strconv.ParseFloat(m[1], 64) // out of range gives +Inf, which is no duration
		text = strconv.FormatFloat(days*24, 'f', -1, 64) + "h" + m[2]
	}
	return time.ParseDuration(text)
}
