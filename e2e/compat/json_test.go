//go:build compat

package compat

import (
	"cmp"
	"go/constant"
	"go/types"
	"reflect"
	"strings"
	"testing"
)

// documents are the types that admin routes, reports and saved files are encoded from. Reading
// the types finds the fields that a live reply leaves out, such as a GPU's.
var documents = map[string][]string{
	"adminapi":  {"Workers", "Requests", "TraceLine"},
	"diagnosis": {"Report"},
	"profile":   {"Profile"},
	"bench":     {"Report"},
	"plan":      {"Report"},
}

func TestAdminAndReportFields(t *testing.T) {
	keeps(t, "adminapi.Workers.workers[].gpu.uuid is a string", func(t *testing.T, tr tree) (found facts) {
		for _, p := range tr.packages(t) {
			for _, name := range documents[p.Name()] {
				if object := p.Scope().Lookup(name); object != nil {
					listJSON(&found, p.Name()+"."+name, object.Type())
				}
			}
		}
		return found
	})
}

// listJSON says what encoding/json makes of a type.
func listJSON(found *facts, path string, typ types.Type) {
	if marshaler, _, _ := types.LookupFieldOrMethod(typ, true, nil, "MarshalJSON"); marshaler != nil {
		found.add("%s is a %s", path, marshaler.Type().(*types.Signature).Recv().Type())
		return
	}
	switch underlying := typ.Underlying().(type) {
	case *types.Pointer:
		listJSON(found, path, underlying.Elem())
	case *types.Slice:
		listJSON(found, path+"[]", underlying.Elem())
	case *types.Map:
		listJSON(found, path+".*", underlying.Elem())
	case *types.Struct:
		for i := range underlying.NumFields() {
			listJSONField(found, path, underlying.Field(i), reflect.StructTag(underlying.Tag(i)))
		}
	case *types.Basic:
		kinds := map[types.BasicInfo]string{types.IsBoolean: "boolean", types.IsInteger: "whole number", types.IsFloat: "number", types.IsString: "string"}
		found.add("%s is a %s", path, kinds[underlying.Info()&^types.IsUnsigned])
		listValues(found, path, typ)
	}
}

func listJSONField(found *facts, path string, field *types.Var, tag reflect.StructTag) {
	name, options, _ := strings.Cut(tag.Get("json"), ",")
	switch {
	case field.Embedded() && name == "":
		listJSON(found, path, field.Type())
	case field.Exported() && name != "-":
		path += "." + cmp.Or(name, field.Name())
		if !strings.Contains(options, "omit") {
			found.add("%s is always there", path)
		}
		listJSON(found, path, field.Type())
	}
}

// listValues lists the constants of a named string type, such as a worker's states.
func listValues(found *facts, path string, typ types.Type) {
	named, ok := typ.(*types.Named)
	if !ok {
		return
	}
	scope := named.Obj().Pkg().Scope()
	for _, name := range scope.Names() {
		if c, ok := scope.Lookup(name).(*types.Const); ok && c.Type() == typ && c.Val().Kind() == constant.String {
			found.add("%s may be %s", path, c.Val())
		}
	}
}
