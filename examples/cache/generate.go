// Package cache has the Go types and readers of the datasets in ../everwarm.yaml.
package cache

//go:generate go run github.com/everwarm/everwarm/cmd/refresher generate -c ../everwarm.yaml --out cache.go
