/* The messages of grpc/runner.proto as Lua tables, by way of protobuf-c's descriptors. */
#include <string.h>

#include "bind/runtime/values.h"
#include "runner.pb-c.h"

static const char UNPACKED[] = "fn.core.Unpacked";

/* While encoding, the table at this index owns all the memory that the message points to. */
enum { ARENA = 3 };

static const ProtobufCMessageDescriptor *check_type(lua_State *L) {
  static const ProtobufCMessageDescriptor *const types[] = {
      &client_msg__descriptor, &runner_msg__descriptor, &runner_status__descriptor, &config_msg__descriptor,
      &struct__descriptor,     &value__descriptor,      &list_value__descriptor,    &empty__descriptor};
  const char *name = luaL_checkstring(L, 1);
  for (size_t i = 0; i < sizeof types / sizeof(void *); i++)
    if (strcmp(types[i]->name, name) == 0) return types[i];
  luaL_argerror(L, 1, "unknown message type");
  return types[0];
}

static size_t item_size(const ProtobufCFieldDescriptor *field) {
  switch (field->type) {
    case PROTOBUF_C_TYPE_BYTES:
      return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
      return sizeof(void *);
    case PROTOBUF_C_TYPE_BOOL:
    case PROTOBUF_C_TYPE_INT32:
      return sizeof(int32_t);
    default:
      return sizeof(int64_t);
  }
}

// NOLINTBEGIN(misc-no-recursion): no message type holds itself, so it is shallow

/* Encoding */

static void *allocate(lua_State *L, size_t size) {
  void *memory = lua_newuserdatauv(L, size, 0);
  lua_rawseti(L, ARENA, (lua_Integer)lua_rawlen(L, ARENA) + 1);
  return memory;
}

static ProtobufCMessage *build(lua_State *L, const ProtobufCMessageDescriptor *type);

static void expect(lua_State *L, const ProtobufCFieldDescriptor *field, int type) {
  if (lua_type(L, -1) != type) luaL_error(L, "field '%s' must be a %s", field->name, lua_typename(L, type));
}

/* Stores the value on top of the stack. A string is borrowed from the table that is being encoded. */
static void store(lua_State *L, const ProtobufCFieldDescriptor *field, void *item) {
  ProtobufCBinaryData *bytes = item;
  switch (field->type) {
    case PROTOBUF_C_TYPE_BYTES:
      expect(L, field, LUA_TSTRING);
      bytes->data = (uint8_t *)lua_tolstring(L, -1, &bytes->len);
      break;
    case PROTOBUF_C_TYPE_STRING:
      expect(L, field, LUA_TSTRING);
      *(const char **)item = lua_tostring(L, -1);
      break;
    case PROTOBUF_C_TYPE_MESSAGE:
      expect(L, field, LUA_TTABLE);
      *(ProtobufCMessage **)item = build(L, field->descriptor);
      break;
    case PROTOBUF_C_TYPE_BOOL:
      *(protobuf_c_boolean *)item = lua_toboolean(L, -1);
      break;
    case PROTOBUF_C_TYPE_DOUBLE:
      *(double *)item = luaL_checknumber(L, -1);
      break;
    case PROTOBUF_C_TYPE_INT32:
      *(int32_t *)item = (int32_t)luaL_checkinteger(L, -1);
      break;
    default:
      *(int64_t *)item = luaL_checkinteger(L, -1);
  }
}

/* From the table on top of the stack. */
static ProtobufCMessage *build(lua_State *L, const ProtobufCMessageDescriptor *type) {
  char *message = allocate(L, type->sizeof_message);
  protobuf_c_message_init(type, message);
  for (unsigned index = 0; index < type->n_fields; index++) {
    const ProtobufCFieldDescriptor *field = &type->fields[index];
    void *member = message + field->offset, *quantifier = message + field->quantifier_offset;
    bool given = lua_getfield(L, -1, field->name) != LUA_TNIL;
    if (given && field->label == PROTOBUF_C_LABEL_REPEATED) {
      expect(L, field, LUA_TTABLE);
      size_t count = *(size_t *)quantifier = lua_rawlen(L, -1);
      char *items = *(void **)member = allocate(L, count * item_size(field));
      for (size_t i = 0; i < count; i++) {
        lua_rawgeti(L, -1, (lua_Integer)i + 1);
        store(L, field, items + i * item_size(field));
        lua_pop(L, 1);
      }
    } else if (given) {
      store(L, field, member);
      if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) *(uint32_t *)quantifier = field->id;
    }
    lua_pop(L, 1);
  }
  return (ProtobufCMessage *)message;
}

static int l_encode(lua_State *L) {
  const ProtobufCMessageDescriptor *type = check_type(L);
  luaL_checktype(L, 2, LUA_TTABLE);
  lua_settop(L, 2);
  lua_createtable(L, 8, 0);
  lua_pushvalue(L, 2);
  const ProtobufCMessage *message = build(L, type);
  luaL_Buffer out;
  char *bytes = luaL_buffinitsize(L, &out, protobuf_c_message_get_packed_size(message));
  luaL_pushresultsize(&out, protobuf_c_message_pack(message, (uint8_t *)bytes));
  return 1;
}

/* Decoding */

static void push_message(lua_State *L, const ProtobufCMessage *message);

static void push_item(lua_State *L, const ProtobufCFieldDescriptor *field, const void *item) {
  const ProtobufCBinaryData *bytes = item;
  switch (field->type) {
    case PROTOBUF_C_TYPE_BYTES:
      lua_pushlstring(L, (const char *)bytes->data, bytes->len);
      break;
    case PROTOBUF_C_TYPE_STRING:
      lua_pushstring(L, *(const char *const *)item);
      break;
    case PROTOBUF_C_TYPE_MESSAGE:
      push_message(L, *(const ProtobufCMessage *const *)item);
      break;
    case PROTOBUF_C_TYPE_BOOL:
      lua_pushboolean(L, *(const protobuf_c_boolean *)item);
      break;
    case PROTOBUF_C_TYPE_DOUBLE:
      lua_pushnumber(L, *(const double *)item);
      break;
    case PROTOBUF_C_TYPE_INT32:
      lua_pushinteger(L, *(const int32_t *)item);
      break;
    default:
      lua_pushinteger(L, *(const int64_t *)item);
  }
}

static void push_message(lua_State *L, const ProtobufCMessage *message) {
  if (!message) {
    lua_pushnil(L);
    return;
  }
  const ProtobufCMessageDescriptor *type = message->descriptor;
  lua_createtable(L, 0, (int)type->n_fields);
  for (unsigned index = 0; index < type->n_fields; index++) {
    const ProtobufCFieldDescriptor *field = &type->fields[index];
    const void *member = (const char *)message + field->offset;
    const void *quantifier = (const char *)message + field->quantifier_offset;
    if ((field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) && *(const uint32_t *)quantifier != field->id) continue;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
      size_t count = *(const size_t *)quantifier;
      lua_createtable(L, (int)count, 0);
      for (size_t i = 0; i < count; i++) {
        push_item(L, field, *(const char *const *)member + i * item_size(field));
        lua_rawseti(L, -2, (lua_Integer)i + 1);
      }
    } else {
      push_item(L, field, member);
    }
    lua_setfield(L, -2, field->name);
  }
}

// NOLINTEND(misc-no-recursion)

static int l_free_unpacked(lua_State *L) {
  ProtobufCMessage **box = luaL_checkudata(L, 1, UNPACKED);
  protobuf_c_message_free_unpacked(*box, NULL);
  *box = NULL;
  return 0;
}

static int l_decode(lua_State *L) {
  const ProtobufCMessageDescriptor *type = check_type(L);
  fn_span bytes = fn_check_span(L, 2);
  void **box = fn_new_box(L, UNPACKED);
  lua_toclose(L, -1);
  *box = protobuf_c_message_unpack(type, NULL, bytes.size, (const uint8_t *)bytes.data);
  push_message(L, *box);
  return 1;
}

int fn_open_protobuf(lua_State *L) {
  static const luaL_Reg none[] = {{NULL, NULL}};
  static const luaL_Reg functions[] = {{"encode", l_encode}, {"decode", l_decode}, {NULL, NULL}};
  fn_define_type(L, UNPACKED, none, l_free_unpacked);
  luaL_newlib(L, functions);
  return 1;
}
