// Package page serves the demo's page, and the endpoints behind its charts and buttons.
package page

import (
	"embed"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/lab"
)

//go:embed static
var files embed.FS

// Routes adds the page to mux. servers describes what the demo runs on.
func Routes(mux *http.ServeMux, l *lab.Lab, servers []string) {
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'")
		http.ServeFileFS(w, r, files, "static/index.html")
	})
	mux.Handle("GET /static/", http.FileServerFS(files))
	mux.HandleFunc("GET /demo/state", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(struct { // It fails only if the visitor has left.
			lab.State
			Servers []string `json:"servers"`
		}{l.State(), servers})
	})
	mux.Handle("POST /demo/scenarios/{id}", http.NewCrossOriginProtection().Handler(start(l)))
}

func start(l *lab.Lab) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch err := l.Start(r.PathValue("id")); {
		case err == nil:
			w.WriteHeader(http.StatusAccepted)
		case errors.Is(err, lab.ErrBusy):
			http.Error(w, err.Error(), http.StatusConflict)
		case errors.Is(err, lab.ErrDisabled):
			http.Error(w, err.Error(), http.StatusForbidden)
		default:
			http.Error(w, err.Error(), http.StatusNotFound)
		}
	}
}
