// AMX, on bytes and on bfloat16. A float32 is exactly the sum of three bfloat16: each part is what the ones
// before left over. With two parts and three products a factor has 16 bits, and with three parts and six
// products all 24.

#include "loop/tile_registers.h"
#include "schedule/cpu/units/bytes.h"
#include "schedule/cpu/units/unit.h"

namespace kiln::schedule::cpu {

std::vector<ProductUnit> tileUnits(const Machine& machine) {
  if (machine.tiles == Tiles::None) return {};
  const auto unitOf = [&](std::string_view name, Precision precision, int64_t parts, double rate) {
    ProductUnit unit{name, DType::BF16, DType::I32, DType::F32, 2, rate};
    unit.tileRows = loop::TileRegisters::kRows;
    unit.encoding = bfloatEncoding(machine.tiles == Tiles::Real);
    unit.encoding->precision = precision;
    unit.encoding->parts = parts;
    return unit;
  };
  // The rates are those of a trial kernel on Sapphire Rapids, with weights from memory.
  return {unitOf("amx", Precision::Medium, 1, 7), unitOf("amx3", Precision::High, 2, 3.2),
          unitOf("amx6", Precision::Highest, 3, 2)};
}

std::optional<ProductUnit> byteTileUnit(const Machine& machine) {
  if (machine.tiles == Tiles::None) return std::nullopt;
  // An instruction takes twice as many bytes as bfloat16. The rate is not measured.
  ProductUnit unit{"amx-u8", DType::U8, DType::I32, DType::I32, kBytesPerWord, 14};
  unit.tileRows = loop::TileRegisters::kRows;
  return unit;
}

}  // namespace kiln::schedule::cpu
