// What the host knows of each dtype, and how a Python number becomes one of its items.
#pragma once

#include <ATen/dlpack.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "tensor.h"

namespace fairlap {

struct DtypeInfo {
  const char* name;
  DLDataTypeCode code;
  int bits, mantissa_bits;

  // Of the largest finite number, and of the smallest normal one.
  int max_exponent() const { return (1 << (bits - mantissa_bits - 2)) - 1; }
  int min_exponent() const { return 1 - max_exponent(); }
  double smallest() const { return std::ldexp(1, min_exponent() - mantissa_bits); }
  double largest() const { return std::ldexp(2 - std::ldexp(1, -mantissa_bits), max_exponent()); }
  int64_t max_integer() const { return INT64_MAX >> (64 - bits); }
};

// In the order of Dtype.
inline constexpr DtypeInfo kDtypes[] = {
    {"float32", kDLFloat, 32, 23}, {"float16", kDLFloat, 16, 10}, {"bfloat16", kDLBfloat, 16, 7},
    {"int32", kDLInt, 32},         {"int64", kDLInt, 64},         {"int8", kDLInt, 8},
    {"int16", kDLInt, 16},         {"float64", kDLFloat, 64, 52}};

constexpr const DtypeInfo& info_of(Dtype dtype) {
  return kDtypes[static_cast<int>(dtype)];
}

constexpr int bytes_of(Dtype dtype) {
  return info_of(dtype).bits / 8;
}

// A Python int or float.
struct Number {
  int64_t integer;  // 0 for a float. For an int beyond int64, the nearer end of its range
  double real;
  bool is_int64;
  bool is_finite;  // as an int is, even where `real` cannot hold it

  static Number of(int64_t integer) { return {integer, static_cast<double>(integer), true, true}; }
};

inline std::optional<uint64_t> integer_bits(const Number& number, const DtypeInfo& dtype) {
  const bool is_whole =
      number.real == std::trunc(number.real) && -0x1p63 <= number.real && number.real < 0x1p63;
  if (!number.is_int64 && (!is_whole || number.integer != 0)) return {};
  const int64_t value = number.is_int64 ? number.integer : static_cast<int64_t>(number.real);
  if (value > dtype.max_integer() || value < ~dtype.max_integer()) return {};
  return value;
}

// It rounds to the nearest, but never to zero or to infinity.
inline std::optional<uint64_t> float_bits(const Number& number, const DtypeInfo& dtype) {
  const uint64_t one = uint64_t{1} << dtype.mantissa_bits, top = uint64_t{1} << (dtype.bits - 1);
  const uint64_t sign = std::signbit(number.real) ? top : 0, infinity = top - one;
  const double magnitude = std::abs(number.real);
  if (!number.is_finite) return sign | infinity | (std::isnan(magnitude) ? one / 2 : 0);
  if (magnitude == 0) return sign;
  const int exponent = std::max(std::ilogb(magnitude), dtype.min_exponent());
  if (exponent > dtype.max_exponent()) return {};
  // The mantissa's leading 1, or its carry, adds to the exponent.
  const uint64_t mantissa = std::llrint(std::ldexp(magnitude, dtype.mantissa_bits - exponent));
  const uint64_t bits = (exponent - dtype.min_exponent()) * one + mantissa;
  if (bits == 0 || bits >= infinity) return {};
  return sign | bits;
}

}  // namespace fairlap
