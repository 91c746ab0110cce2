package redisconn

import (
	"context"
	"fmt"
)

// History says whether a master may have lost writes since an earlier one was read; lua/history.lua has the rule.
type History struct {
	ID       string // the replication id
	Tenure   string
	Promoted bool
}

// HistoryLua names, for Conn.Script, this package's file of functions that read a master's History.
const HistoryLua = "history"

// History reads the master's history, as of one moment. It costs Redis several sections of INFO.
func (m Master) History(ctx context.Context) (History, error) {
	source := NewScript(ReadLua(luaFiles, HistoryLua), ReadLua(luaFiles, "describe_history")).source
	reply, err := Call(ctx, func(ctx context.Context) ([]string, error) { return m.Client.Eval(ctx, source, nil).StringSlice() })
	if err != nil {
		return History{}, err
	}
	if len(reply) != 3 {
		return History{}, fmt.Errorf("%w: it did not report its replication id", ErrRedis)
	}
	return History{ID: reply[0], Tenure: reply[1], Promoted: reply[2] != ""}, nil
}
