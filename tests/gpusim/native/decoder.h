// Turns an opcode such as "fma.rn.ftz.f32" into an Operation. Every modifier must be taken by
// the code that implements it: one that is left over refuses the instruction.
#pragma once

#include <initializer_list>
#include <string_view>

#include "formats.h"

enum class Kind { bits, unsigned_integer, signed_integer, ieee, brain, tensor, predicate };

struct Type {
    Kind kind;
    int bits;  // of the whole register
    bool pair = false;

    bool is_float() const { return kind == Kind::ieee || kind == Kind::brain; }
    bool is_short_float() const { return is_float() && (bits == 16 || pair); }
    bool is_signed() const { return kind == Kind::signed_integer; }
    bool operator==(const Type&) const = default;
};

enum Rounding : uint8_t { kNearest, kTowardZero, kDown, kUp };

class Decoder {
public:
    using Names = std::initializer_list<std::string_view>;

    Decoder(std::string_view opcode, std::string_view signature, int results);

    std::string_view name;
    // One letter per operand: r (up to 32 bits), l (64 bits), p (predicate), i (immediate),
    // a (address in a register) or s (address of a symbol).
    std::string_view signature;
    Operation operation{};

    bool take(std::string_view modifier);
    // The position in `choices` of the modifier that was taken, or -1.
    int take_any(Names choices);
    int take_one(Names choices);
    void take_all(Names choices);
    Type take_type();
    bool has_float_type() const;

    void require(bool condition) const;
    void require_architecture(int least);
    void require_hopper();
    void allow_no_later_architecture() { is_specific_ = true; }
    void use(Handler handler, size_t operands);
    Operation finish(int architecture);

    template <class Result, class... Sources, class Function>
    void lanewise(Function) {
        use(map_lanes<Function, Result, Sources...>, 1 + sizeof...(Sources));
    }

    template <class Format, class Function>
    void epilogue(Function) {
        operation.epilogue = [](Warp& warp, const Instruction& instruction, Mask mask) {
            Instruction in_place = instruction;
            in_place.operand[1] = instruction.operand[0];
            map_lanes<Function, Format, Format>(warp, in_place, mask);
        };
    }

    // Each `with_` calls `action` with an instance of the format that `type` names.
    template <int LeastBits = 16, class Action>
    void with_integer(Type type, Action action) const {
        require(type.kind <= Kind::signed_integer && type.bits >= LeastBits);
        auto with_sign = [&]<class T>(T) {
            if (type.bits != 8 * sizeof(T)) return;
            if constexpr (8 * sizeof(T) >= LeastBits) {
                if (type.is_signed()) action(Integer<std::make_signed_t<T>>{});
                else action(Integer<T>{});
            }
        };
        with_sign(uint8_t{}), with_sign(uint16_t{}), with_sign(uint32_t{}), with_sign(uint64_t{});
    }

    template <class Action>
    void with_scalar_float(Type type, bool flush, Action action) const {
        require(type.is_float() && !type.pair);
        if (type.kind == Kind::brain) action(BF16{});
        else if (type.bits == 16) action(F16{});
        else if (type.bits == 64) action(F64{});
        else if (flush) action(F32Flushed{});
        else action(F32{});
    }

    template <class Action>
    void with_float(Type type, bool flush, Action action) const {
        if (!type.pair) with_scalar_float(type, flush, action);
        else if (type.kind == Kind::brain) action(Pair<BF16>{});
        else action(Pair<F16>{});
    }

private:
    std::vector<std::string_view> modifiers_;
    int needed_ = 0;  // the least architecture that has the instruction
    bool is_specific_ = false;
};

inline void do_nothing(Warp&, const Instruction&, Mask) {}

// Each family returns whether the opcode's name is one of its own.
bool decode_bulk_copy(Decoder&);
bool decode_collective(Decoder&);
bool decode_comparison(Decoder&);
bool decode_control(Decoder&);
bool decode_conversion(Decoder&);
bool decode_float(Decoder&);
bool decode_integer(Decoder&);
bool decode_matrix(Decoder&);
bool decode_mbarrier(Decoder&);
bool decode_memory(Decoder&);
bool decode_move(Decoder&);
bool decode_warp_roles(Decoder&);
bool decode_wgmma(Decoder&);

// Takes .sat or .relu, if there is one, as an epilogue on a result of this type.
void take_clamp(Decoder&, Type);
