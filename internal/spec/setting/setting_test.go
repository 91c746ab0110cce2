package setting_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/spec/setting"
)

func TestAPrefixHoldsNothingThatRedisWouldInterpret(t *testing.T) {
	for _, prefix := range []string{"", "shop:", "a-b_c.9", strings.Repeat("x", 64)} {
		if err := setting.CheckPrefix(prefix); err != nil {
			t.Errorf("%q: %v", prefix, err)
		}
	}
	for _, prefix := range []string{"{shop}", "shop*", "a?", "[a]", `a\`, "a b", "shop\n", "é", strings.Repeat("x", 65)} {
		refused, ok := errors.AsType[*setting.Error](setting.CheckPrefix(prefix))
		if !ok || refused.Setting != "Prefix" || !strings.HasPrefix(refused.Error(), "Prefix: "+strconv.Quote(prefix)) {
			t.Errorf("%q: got %v", prefix, refused)
		}
	}
}
