package gateway

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/command/standings"
)

// components is the part of the description that no dataset changes.
//
//go:embed openapi.json
var components []byte

// object is a JSON object in the description.
type object = map[string]any

// describe returns the OpenAPI description of what a client may call.
func (h *Handler) describe(authorized bool) object {
	paths := object{}
	for _, e := range h.endpoints {
		if e.Public || authorized {
			e.describeReads(paths)
		}
		if authorized {
			e.describeChanges(paths)
		}
	}
	return object{
		"openapi": "3.1.0", "info": object{"title": "everwarm gateway", "version": h.cfg.Version},
		"security": []object{{"token": []string{}}}, "paths": paths, "components": json.RawMessage(components),
	}
}

func (e *endpoint) describeReads(paths object) {
	var parameters []object
	for _, part := range e.key {
		parameters = append(parameters, object{"name": nameOf(part), "in": "path", "required": true, "schema": schemaOf(part.Type)})
	}
	if e.isRanking() {
		for _, name := range standings.Options() {
			parameters = append(parameters, reference("parameters", name))
		}
		paths[e.pathTemplate()] = object{"get": e.readOperation("get", "Read some rows of one board, with their ranks", "board", parameters)}
		return
	}
	if len(e.key) > 0 {
		post := e.readOperation("post_many", "Read several values, whose ids are too long for a URL", "batch", nil)
		post["requestBody"] = reference("requestBodies", "batch")
		delete(post["responses"].(object), "304")
		paths["/v1/"+e.name] = object{"get": e.readOperation("get_many", "Read several values", "batch", []object{reference("parameters", "ids")}), "post": post}
	}
	get := e.readOperation("get", "Read one value", "value", parameters)
	get["responses"].(object)["404"] = reference("responses", "absent")
	paths[e.pathTemplate()] = object{"get": get}
}

// pathTemplate returns the path of one key, as in /v1/feed/{region}/{lang}.
func (e *endpoint) pathTemplate() string {
	segments := []string{"/v1", e.name}
	for _, part := range e.key {
		segments = append(segments, "{"+nameOf(part)+"}")
	}
	return strings.Join(segments, "/")
}

func nameOf(part cachekey.Part) string { return cmp.Or(part.Name, "id") }

func (e *endpoint) describeChanges(paths object) {
	for verb, summary := range map[string]string{
		"refresh": "Load keys again, while their old values are still served", "invalidate": "Stop serving the old values",
	} {
		post := e.operation(verb, summary, verb)
		post["requestBody"] = reference("requestBodies", verb)
		paths["/v1/"+e.name+"/"+verb] = object{"post": post}
	}
}

func (e *endpoint) readOperation(verb, summary, response string, parameters []object) object {
	get := e.operation(verb, summary, response)
	get["parameters"] = append(parameters, reference("parameters", "latest"))
	get["responses"].(object)["304"] = reference("responses", "unchanged")
	if e.Public {
		// The token is optional. A client must still be able to send it, to ask for the latest value.
		get["security"] = []object{{}, {"token": []string{}}}
	}
	return get
}

func (e *endpoint) operation(verb, summary, response string) object {
	return object{
		"operationId": e.name + ":" + verb, "summary": summary, "tags": []string{e.name},
		"responses": object{
			"200": reference("responses", response), "400": reference("responses", "refused"),
			"401": reference("responses", "unauthorized"), "503": reference("responses", "unavailable"),
		},
	}
}

func schemaOf(part cachekey.PartType) object {
	switch part {
	case cachekey.Int:
		return object{"type": "integer", "format": "int64"}
	case cachekey.Text:
		return object{"type": "string"}
	}
	return object{"type": "string", "format": part} // OpenAPI has the same names for the others
}

func reference(kind, name string) object {
	return object{"$ref": fmt.Sprintf("#/components/%s/%s", kind, name)}
}
