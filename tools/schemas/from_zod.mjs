// Prints the JSON schemas that Zod 4 emits for typical types.
import { z } from "zod";

const Category = z.object({
  name: z.string().max(4),
  get children() {
    return z.array(Category).max(2).optional();
  },
});
const Shapes = z.object({
  shape: z.discriminatedUnion("kind", [
    z.object({ kind: z.literal("circle"), radius: z.number().positive() }),
    z.object({ kind: z.literal("box"), sides: z.tuple([z.int(), z.int32()], z.boolean()) }),
  ]),
  note: z.string().length(3).nullish(),
  either: z.union([z.literal(1.5), z.enum(["a", "ab"]), z.string().max(1)]),
  sizes: z.record(z.enum(["s", "m"]), z.int().min(1).multipleOf(5)),
  loose: z.record(z.string(), z.unknown()),
  both: z.intersection(z.looseObject({ a: z.null() }), z.looseObject({ b: z.boolean() })),
  never: z.never().optional(),
});
const Strings = z.object({
  email: z.email(),
  id: z.uuid(),
  when: z.iso.datetime(),
  clock: z.iso.time(),
  url: z.url(),
  ulid: z.ulid(),
  base64: z.base64(),
  affixed: z.string().startsWith("a.").endsWith("z").max(8),
  password: z.string().regex(/^(?=.*[A-Z])(?=.*\d)\S{4,6}$/),
});
const Measures = z.object({
  price: z.number().min(0).max(5).multipleOf(0.05),
  wait: z.iso.duration(),
  code: z.string().regex(/^\d(?!0)\d\b-?$/),
});

const schemas = {
  Category: z.toJSONSchema(Category),
  Shapes: z.toJSONSchema(Shapes),
  ShapesDraft7: z.toJSONSchema(Shapes, { target: "draft-7" }),
  Strings: z.toJSONSchema(Strings),
  Measures: z.toJSONSchema(Measures),
};
const lines = Object.entries(schemas).map(([name, schema]) => `"${name}": ${JSON.stringify(schema)}`);
console.log(`{\n${lines.join(",\n")}\n}`);
