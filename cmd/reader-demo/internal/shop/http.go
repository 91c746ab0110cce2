package shop

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"

	"github.com/everwarm/everwarm/pkg/reader"
)

// Routes adds the shop's endpoints to mux.
func (s *Shop) Routes(mux *http.ServeMux, log *slog.Logger) {
	mux.Handle("GET /sku/{id}", serve(log, s.SKUs.Lookup, number("id")))
	mux.Handle("GET /leaderboard/{game}", serve(log, s.Leaders, number("game")))
	mux.Handle("GET /leaderboard/{game}/{player}", serve(log, s.around, func(r *http.Request) (playerKey, error) {
		game, err := number("game")(r)
		return playerKey{game: game, player: r.PathValue("player")}, err
	}))
	mux.Handle("GET /champions", serve(log, s.Champions.Lookup, func(*http.Request) (struct{}, error) {
		return struct{}{}, nil
	}))
	mux.Handle("GET /feed/{region}/{lang}", serve(log, s.Feeds.Lookup, func(r *http.Request) (FeedKey, error) {
		return FeedKey{Region: r.PathValue("region"), Lang: r.PathValue("lang")}, nil
	}))
}

// serve answers with the value of the key that a request names.
func serve[K, V any](log *slog.Logger, lookup func(context.Context, K) (reader.Entry[V], error), keyOf func(*http.Request) (K, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		key, err := keyOf(r)
		if err != nil {
			reply(w, http.StatusBadRequest, problem{err.Error()})
			return
		}
		entry, err := lookup(r.Context(), key)
		if err == nil || errors.Is(err, reader.ErrNotFound) {
			w.Header().Set("X-Cache-Source", entry.Source.String())
		}
		switch {
		case err == nil:
			w.Header().Set("X-Cache-Age-Ms", strconv.FormatInt(entry.Age.Milliseconds(), 10))
			w.Header().Set("X-Cache-Stale", strconv.FormatBool(entry.Stale))
			reply(w, http.StatusOK, entry.Value)
		case errors.Is(err, reader.ErrNotFound):
			reply(w, http.StatusNotFound, problem{"not found"})
		case errors.Is(err, reader.ErrBadKey):
			reply(w, http.StatusBadRequest, problem{err.Error()})
		case errors.Is(err, context.Canceled):
			// The visitor has left.
		default:
			log.Warn("a read failed", "error", err)
			w.Header().Set("Retry-After", "1")
			reply(w, http.StatusServiceUnavailable, problem{"unavailable"})
		}
	}
}

func number(name string) func(*http.Request) (int64, error) {
	return func(r *http.Request) (int64, error) {
		n, err := strconv.ParseInt(r.PathValue(name), 10, 64)
		if err != nil {
			return 0, fmt.Errorf("%s must be a 64-bit integer", name)
		}
		return n, nil
	}
}

type problem struct {
	Error string `json:"error"`
}

func reply[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the visitor has left.
}
